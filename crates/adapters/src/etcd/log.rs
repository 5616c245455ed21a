//! Reads etcd's log: the line that says why a member failed.

use std::net::{IpAddr, SocketAddr};

/// What etcd logs once it has applied its whole log and has a leader.
pub const READY: &str = "ready to serve client requests";

const FATAL: [&str; 9] = [
    "fatal error: ",
    "flag provided but not defined",
    "invalid value",
    "invalid boolean value",
    "\"level\":\"fatal\"",
    "\"level\":\"panic\"",
    "panic: ",
    " C | ",
    "failed to verify flags",
];
const PANIC: [&str; 2] = ["\"level\":\"panic\"", "panic: "];
/// Among the first lines of each start.
const START: [&str; 2] = ["\"msg\":\"Running: \"", "etcd Version: "];
const WARNING: [&str; 4] = ["\"level\":\"error\"", "\"level\":\"warn\"", " E | ", " W | "];

pub fn is_fatal(line: &str) -> bool {
    FATAL.iter().any(|sign| line.contains(sign))
}

pub fn has_full_disk(lines: &[String]) -> bool {
    lines.iter().any(|line| line.contains("no space left on device"))
}

/// The last words of etcdctl or etcdutl.
pub fn tool_error(lines: &[String]) -> Option<String> {
    lines.iter().rfind(|line| line.starts_with("Error:")).cloned()
}

fn has_any(line: &str, signs: &[&str]) -> bool {
    signs.iter().any(|sign| line.contains(sign))
}

/// The lines from the start that ended last. What ended an earlier one may long be fixed.
pub fn from_last_exit(lines: &[String], runs_again: bool) -> &[String] {
    let mut starts = (0..lines.len()).rev().filter(|index| has_any(&lines[*index], &START));
    &lines[starts.nth(usize::from(runs_again)).unwrap_or_default()..]
}

/// The line that ended etcd. A panic is caught and raised again in other words, so only its first line has the cause.
fn last_words(lines: &[String]) -> Option<&String> {
    let last = lines.iter().rposition(|line| has_any(line, &FATAL))?;
    let start = lines[..last].iter().rposition(|line| has_any(line, &START)).unwrap_or_default();
    lines[start..=last].iter().find(|line| has_any(line, &PANIC)).or(lines.get(last))
}

/// The last of the gravest lines, with JSON reduced to its message and error.
pub fn reason(lines: &[String]) -> Option<String> {
    let warning = || lines.iter().rfind(|line| has_any(line, &WARNING));
    let line = last_words(lines).or_else(warning).or_else(|| lines.iter().rfind(|line| !line.is_empty()))?;
    let text = match serde_json::from_str::<serde_json::Value>(line) {
        Ok(json) if json["msg"].is_string() => {
            let parts = ["msg", "remote-addr", "error"].map(|field| json[field].as_str());
            parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
        }
        _ => line.clone(),
    };
    Some(text.chars().take(500).collect())
}

/// Whether etcd has refused to start because the cluster's version is above its own.
pub fn is_outgrown(lines: &[String]) -> bool {
    lines.iter().any(|line| line.contains("lower than determined cluster version"))
}

/// Whether 3.6 has refused to start on what is left of the v2 store, in the last Raft snapshot or in the log since.
pub fn has_v2_remains(lines: &[String]) -> bool {
    lines.iter().any(|line| line.contains("detected disallowed"))
}

/// The address of the last peer that was turned away because its certificate doesn't list that address.
pub fn rejected_source(lines: &[String]) -> Option<IpAddr> {
    lines.iter().rev().filter(|line| line.contains("rejected connection")).find_map(|line| {
        let is_unlisted = line.contains("does not match any of DNSNames") || line.contains("certificate is valid for");
        let source = line.split('"').find_map(|word| word.parse::<SocketAddr>().ok());
        source.filter(|_| is_unlisted).map(|source| source.ip())
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use quorate_core::model::Secret;

    use super::*;

    #[test]
    fn an_earlier_exit_is_not_taken_for_the_last() {
        let start = r#"{"msg":"Running: "}"#;
        let lines = [start, "panic: no space left on device", start, "killed here", start].map(str::to_owned);
        assert_eq!(from_last_exit(&lines, true), &lines[2..]);
        assert_eq!(from_last_exit(&lines[..4], false), &lines[2..4]);
        assert_eq!(from_last_exit(&lines[..3], true), &lines[..3]);
    }
    use crate::secrets::redact;

    fn reason_of(lines: &[&str]) -> Option<String> {
        reason(&lines.iter().map(|line| (*line).to_owned()).collect::<Vec<_>>())
    }

    #[test]
    fn the_gravest_line_wins_over_later_noise() {
        let bad_flag = "flag provided but not defined: -nope";
        assert_eq!(reason_of(&[bad_flag, "Usage:", "  etcd [flags]"]).unwrap(), bad_flag);
        let fatal = r#"{"level":"fatal","msg":"discovery failed","error":"address already in use"}"#;
        let warning = r#"{"level":"warn","msg":"slow"}"#;
        assert_eq!(reason_of(&[fatal, warning]).unwrap(), "discovery failed: address already in use");
        assert_eq!(reason_of(&[warning, r#"{"level":"info","msg":"hello"}"#]).unwrap(), "slow");
        assert_eq!(reason_of(&[]), None);
    }

    #[test]
    fn a_panic_is_told_by_its_first_line() {
        let start = r#"{"level":"info","msg":"Running: ","args":["etcd"]}"#;
        let cause = r#"{"level":"panic","msg":"failed to unmarshal","error":"wrong wire type"}"#;
        let (again, last) = (r#"{"level":"panic","msg":"execute job failed"}"#, "panic: execute job failed");
        let lines = [start, "panic: an earlier start's", start, cause, again, last, "goroutine 1 [running]:", start];
        assert_eq!(reason_of(&lines).unwrap(), "failed to unmarshal: wrong wire type");
    }

    #[test]
    fn a_rejected_peer_is_named_by_its_source() {
        let line = r#"{"level":"warn","msg":"rejected connection","remote-addr":"192.0.2.9:4711","error":"bad SAN"}"#;
        assert_eq!(reason_of(&[line]).unwrap(), "rejected connection: 192.0.2.9:4711: bad SAN");
        assert_eq!(rejected_source(&[line.into()]), None);
        let unlisted = line.replace("bad SAN", "x509: certificate is valid for 192.0.2.1, not 192.0.2.9");
        assert_eq!(rejected_source(&[unlisted, line.into()]), "192.0.2.9".parse().ok());
    }

    #[test]
    fn no_value_shows_in_a_reason() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let rest = (0..rng.usize(..8)).map(|_| rng.choice(["\"", "\\", " ", "=", "é", "\t", "{"]).unwrap());
            let value = format!("Zq9{}Xv7", rest.collect::<String>());
            let env = BTreeMap::from([("ETCD_TOKEN".to_owned(), Secret::new(&value))]);
            let plain = format!("invalid value {value} for ETCD_TOKEN");
            for line in [serde_json::json!({ "msg": plain }).to_string(), plain] {
                assert_eq!(reason(&[redact(line, &env)]).unwrap(), "invalid value <hidden> for ETCD_TOKEN");
            }
        }
    }
}
