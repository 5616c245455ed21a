# Messages, deadlines, and the record of processes that the lab started.
# shellcheck shell=bash

lab_system_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

say() { printf 'lab: %s\n' "$*" >&2; }

die() {
    say "$@"
    exit 1
}

# wait_until SECONDS CMD...: fails if CMD has not succeeded by then.
wait_until() {
    local deadline=$((SECONDS + $1))
    until "${@:2}"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.03
    done
}

# wait_for_jobs PID...: waits for all of them, and fails if any did.
wait_for_jobs() {
    local job failed=0
    for job; do wait "$job" || failed=1; done
    return "$failed"
}

# detach LOG NAMESPACE-OPTION... -- CMD...: starts CMD as the first process of a new PID namespace.
# CMD must call `record_self`.
detach() {
    local log=$1 options=()
    shift
    while [[ $1 != -- ]]; do
        options+=("$1")
        shift
    done
    env --default-signal --ignore-environment --chdir=/ PATH="$lab_system_path" \
        unshare --pid "${options[@]}" setsid --fork "${@:2}" </dev/null >>"$log" 2>&1
}

# record_self FILE: notes this process's id on the machine, then closes what it inherited.
# The lab's lock is held until then, so `down` never misses a process that is just starting.
record_self() {
    local stat boot fd
    read -r -a stat </proc/self/stat
    read -r boot </proc/sys/kernel/random/boot_id
    echo "${stat[0]} ${stat[21]} $boot" >"$1"
    for fd in /proc/self/fd/*; do
        fd=${fd##*/}
        if ((fd > 2 && fd != 255)); then exec {fd}>&-; fi
    done
}

# is_running FILE: whether the recorded process lives; sets `lab_pid`.
# Ids are reused, so the start time and the machine's boot must match too.
is_running() {
    local started boot this_boot stat fields
    { read -r lab_pid started boot <"$1" && read -r stat <"/proc/$lab_pid/stat"; } 2>/dev/null || return 1
    read -r this_boot </proc/sys/kernel/random/boot_id
    read -r -a fields <<<"${stat##*) }"
    [[ $boot == "$this_boot" && ${fields[19]} == "$started" && ${fields[0]} != [ZX] ]]
}

has_ended() { ! is_running "$1"; }

# end_recorded FILE: a namespace's first process ends last, so all in it are gone on return.
end_recorded() {
    if is_running "$1"; then
        kill -KILL "$lab_pid" 2>/dev/null || true
        wait_until 120 has_ended "$1" || die "process $lab_pid outlived SIGKILL ($1)"
    fi
    rm -f "$1"
}

# start_is_over PID-FILE READY-FILE
start_is_over() { [[ -e $2 ]] || { [[ -s $1 ]] && has_ended "$1"; }; }

# await_start PID-FILE READY-FILE LOG WHAT: for a detached process that makes a file once it is ready.
await_start() {
    wait_until 120 start_is_over "$1" "$2" || true
    [[ ! -e $2 ]] || return 0
    tail -n 25 "$3" >&2
    die "$4 did not start; the whole log is $3"
}
