//! Holds the user's flags and variables against the etcd release that the file names.

use quorate_core::model::{ImageChoice, Settings, flag_of, go, options, variable};

use super::file::{Etcd, items};
use super::flags;
use super::problem::Report;

const MODE: &str = "auto-compaction-mode";
const RETENTION: &str = "auto-compaction-retention";

pub fn check(etcd: &Etcd, settings: &Settings, image: &ImageChoice, report: &mut Report) {
    // A running cluster keeps its release unless the file names one, so there the planner has the last word.
    let version = if let ImageChoice::Named(image) = image { image.version() } else { None };
    let mut given = settings.option_values();
    given.retain(|(option, value)| flags::is_allowed(&flag_of(option).unwrap_or_else(|| (*option).to_owned()), value));
    for fault in options::faults(&given, version) {
        let line = line(etcd, &fault.option);
        let problem =
            if fault.is_certain { report.error(line, fault.message) } else { report.warn(line, fault.message) };
        problem.hint(fault.hint);
    }
    for (name, _) in given.iter().filter(|(name, _)| flag_of(name).is_some() && !options::is_known(name)) {
        if let Some(flag) = options::likely_flag(name) {
            report
                .error(line(etcd, name), format!("etcd would ignore `{name}`"))
                .hint(format!("did you mean `{}`?", variable(flag)));
        }
    }
    // etcd takes either, and then never compacts: it reads a time as a count of nanoseconds.
    if settings.value(MODE) == Some("revision") && settings.value(RETENTION).and_then(go::integer).is_none() {
        report
            .error(line(etcd, MODE).or(line(etcd, &variable(MODE))), "compaction by revision needs a count")
            .hint(format!("set `{RETENTION}` to the number of revisions to keep, such as 10000"));
    }
}

fn line(etcd: &Etcd, option: &str) -> Option<usize> {
    let single = etcd.extra_args.iter().flat_map(|map| map.iter()).map(|(name, value)| (name, value.line));
    let repeated = etcd.extra_args_array.iter().flat_map(|map| map.iter()).map(|(name, values)| (name, values.line));
    let as_flag = single.chain(repeated).find(|(written, _)| flags::spelt(written) == option).map(|(_, line)| line);
    let is_it = |entry: &str| entry.split_once('=').is_some_and(|(name, _)| name.trim() == option);
    as_flag.or_else(|| Some(items(&etcd.extra_env).iter().rfind(|entry| is_it(entry.0.expose()))?.line))
}
