//! The loop that writes how the backups are doing for the textfile collector of `node_exporter`.

use std::fmt::Write;
use std::fs;
use std::sync::atomic::Ordering;
use std::time::Duration;

use quorate_adapters::files::{self, PUBLIC};
use quorate_adapters::pki::{Facts, blocks};
use quorate_core::model::Diagnostic;
use tokio::time::Instant;

use super::agent::{Agent, failed};
use super::{Progress, Settings};
use crate::paths;

const WRITE_EVERY: Duration = Duration::from_secs(15);
/// How often a suspicion is checked again. That has each member read its whole database.
const COMPARE_EVERY: Duration = Duration::from_secs(300);

impl Agent<'_> {
    /// Never returns.
    pub async fn keep_metrics(&self) {
        if self.settings.metrics_folder.is_none() {
            return std::future::pending().await;
        }
        let (path, mut failure) = (paths::here(paths::METRICS).join("quorate.prom"), None);
        let mut compared = Instant::now();
        loop {
            let text =
                render(&self.settings, &self.progress(), &self.expiries(), self.is_suspect.load(Ordering::Relaxed));
            let error = files::replace(&path, text.as_bytes(), PUBLIC).err();
            failure = error.map(|it| self.lasting_failure(failure, &failed(format!("can't write the metrics: {it}"))));
            tokio::time::sleep(WRITE_EVERY).await;
            // What is wrong with the member shows in the other loops.
            let _ = Box::pin(self.update_suspicion(&mut compared)).await;
        }
    }

    /// Neither an alarm nor the end of a suspicion waits for the next snapshot.
    async fn update_suspicion(&self, compared: &mut Instant) -> Result<(), Diagnostic> {
        let etcd = self.member().await?;
        let (id, answer) = etcd.ask().await?;
        let was_suspect = self.is_suspect.fetch_or(answer.is_corrupt(), Ordering::Relaxed);
        if was_suspect && compared.elapsed() >= COMPARE_EVERY {
            *compared = Instant::now();
            self.check_source(&etcd, id, &answer).await?;
        }
        Ok(())
    }

    /// When each of the host's certificates ends, by its file's name. Of several CAs, the first to end counts.
    fn expiries(&self) -> Vec<(String, i64)> {
        let (trust, leaves) = self.key_paths();
        let leaves = fs::read_dir(leaves).into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().to_str()?.strip_suffix(".pem")?.to_owned();
            (!name.ends_with("-key")).then(|| (name, entry.path()))
        });
        let ends = leaves.chain([("ca".to_owned(), trust)]).filter_map(|(name, path)| {
            Some((name, blocks(&fs::read_to_string(path).ok()?).filter_map(Facts::of).map(|it| it.expires).min()?))
        });
        let mut ends: Vec<_> = ends.collect();
        ends.sort();
        ends
    }
}

/// A time is 0 until the first success, so that an alert on its age fires then too.
fn render(settings: &Settings, progress: &Progress, expiries: &[(String, i64)], is_suspect: bool) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let labels = format!("quorate_cluster={},member={}", quoted(&settings.cluster_name), quoted(&settings.member));
    let (has_bucket, records) = (settings.bucket().is_some(), settings.is_continuous());
    let one =
        |is_wanted: bool, value: Option<i64>| Vec::from_iter(is_wanted.then(|| (String::new(), value.unwrap_or(0))));
    let gauges = [
        (
            "snapshot_interval_seconds",
            "The time between snapshots.",
            one(true, settings.schedule().every_seconds.try_into().ok()),
        ),
        (
            "last_snapshot_timestamp_seconds",
            "When the host's newest snapshot was taken.",
            one(true, progress.last_snapshot.as_ref().map(|it| it.at)),
        ),
        (
            "last_upload_timestamp_seconds",
            "When the bucket's newest snapshot was taken.",
            one(has_bucket, progress.last_upload.as_ref().map(|it| it.at)),
        ),
        (
            "changes_recorded_timestamp_seconds",
            "The latest time that the host can restore.",
            one(records, progress.spans.iter().map(|it| it.span().until / 1000).max()),
        ),
        (
            "changes_uploaded_timestamp_seconds",
            "The time up to which the host has uploaded changes.",
            one(records && has_bucket, progress.uploaded.map(|it| it.until)),
        ),
        (
            "corruption_suspected",
            "1 if the last check found a CORRUPT alarm, or members whose data differs.",
            one(true, Some(is_suspect.into())),
        ),
        (
            "certificate_expiry_timestamp_seconds",
            "When a certificate on the host ends.",
            expiries.iter().map(|(name, end)| (format!(",certificate={}", quoted(name)), *end)).collect(),
        ),
    ];
    let mut text = String::new();
    for (name, help, samples) in gauges.into_iter().filter(|(.., samples)| !samples.is_empty()) {
        let _ = writeln!(text, "# HELP quorate_{name} {help}\n# TYPE quorate_{name} gauge");
        for (more, value) in samples {
            let _ = writeln!(text, "quorate_{name}{{{labels}{more}}} {value}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_time_is_a_gauge_and_a_name_stays_text() {
        let mut settings = Settings::read(include_bytes!("../../../tests/fixtures/scheduler/settings-1.json")).unwrap();
        settings.cluster_name = "a \"b\"\n".to_owned();
        let progress = Progress::read(include_bytes!("../../../tests/fixtures/scheduler/status-1.json")).unwrap();
        let text = render(&settings, &progress, &[("ca".to_owned(), 7)], true);
        let samples = text.lines().filter(|line| !line.starts_with('#'));
        let samples: Vec<_> =
            samples.map(|it| it.replace(r#"quorate_cluster="a \"b\"\n",member="etcd-a""#, "")).collect();
        let expected = [
            "quorate_snapshot_interval_seconds{} 3600",
            "quorate_last_snapshot_timestamp_seconds{} 1700003600",
            "quorate_last_upload_timestamp_seconds{} 1700000001",
            "quorate_changes_recorded_timestamp_seconds{} 0",
            "quorate_changes_uploaded_timestamp_seconds{} 0",
            "quorate_corruption_suspected{} 1",
            "quorate_certificate_expiry_timestamp_seconds{,certificate=\"ca\"} 7",
        ];
        assert_eq!(samples, expected);
    }
}
