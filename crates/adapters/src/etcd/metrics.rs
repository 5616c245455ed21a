//! Reads a member's metrics.

use std::collections::BTreeMap;

use quorate_core::model::MemberId;

use super::Etcd;

/// In Prometheus' text format.
#[derive(Default)]
pub struct Metrics(pub String);

impl Metrics {
    /// Of a series, as its line begins.
    pub fn value(&self, series: &str) -> Option<f64> {
        self.0.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Estimated within its bucket. Of a histogram with labels, the highest.
    pub fn quantile(&self, name: &str, share: f64) -> Option<f64> {
        let mut histograms = BTreeMap::<_, Vec<(f64, f64)>>::new();
        let buckets = self.0.lines().filter_map(|line| {
            let (labels, rest) = line.strip_prefix(name)?.strip_prefix("_bucket{")?.rsplit_once("le=\"")?;
            let (bound, count) = rest.split_once("\"} ")?;
            Some((labels, (bound.parse().ok()?, count.parse().ok()?)))
        });
        buckets.for_each(|(labels, bucket)| histograms.entry(labels).or_default().push(bucket));
        let estimate = |buckets: &Vec<(f64, f64)>| {
            let rank = Some(buckets.last()?.1 * share).filter(|rank| *rank > 0.0)?;
            let lower = std::iter::once(&(0.0, 0.0)).chain(buckets);
            let ((low, below), (high, count)) = lower.zip(buckets).find(|(_, (_, count))| *count >= rank)?;
            Some(if high.is_finite() { low + (high - low) * (rank - below) / (count - below) } else { *low })
        };
        histograms.values().filter_map(estimate).max_by(f64::total_cmp)
    }
}

/// What a leader has sent to a member that is catching up. The member itself is silent until it has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Feed {
    bytes: f64,
    is_sending_snapshot: bool,
    /// The bytes of the member's replies. A leader goes on sending to one that is frozen.
    replies: f64,
}

impl Feed {
    /// Heartbeats alone come to a few kilobytes between two observations.
    const MORE_THAN_HEARTBEATS: f64 = 64.0 * 1024.0;

    pub fn is_ahead_of(self, earlier: Self) -> bool {
        self.replies > earlier.replies
            && (self.is_sending_snapshot || self.bytes - earlier.bytes > Self::MORE_THAN_HEARTBEATS)
    }

    /// The same count, with nothing under way.
    pub fn paused(self) -> Self {
        Self { is_sending_snapshot: false, ..self }
    }

    fn parse(metrics: &Metrics, to: MemberId) -> Self {
        let value = |name: &str| metrics.value(&format!("{name}{{To=\"{to}\"}}")).unwrap_or_default();
        Self {
            bytes: value("etcd_network_peer_sent_bytes_total"),
            replies: metrics
                .value(&format!("etcd_network_peer_received_bytes_total{{From=\"{to}\"}}"))
                .unwrap_or_default(),
            is_sending_snapshot: value("etcd_network_snapshot_send_inflights_total") > 0.0,
        }
    }
}

impl Etcd {
    pub async fn feed(&self, to: MemberId) -> Option<Feed> {
        Some(Feed::parse(&self.metrics().await?, to))
    }

    pub async fn metrics(&self) -> Option<Metrics> {
        Some(Metrics(String::from_utf8_lossy(&self.get("/metrics").await?).into_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantile_is_of_the_slowest_peer_that_has_samples() {
        let peer = |to: &str, counts: [u32; 3]| {
            let buckets = ["1", "2", "+Inf"].into_iter().zip(counts);
            buckets
                .map(|(bound, count)| format!("t_bucket{{To=\"{to}\",le=\"{bound}\"}} {count}\n"))
                .collect::<Vec<_>>()
                .concat()
        };
        let metrics = Metrics([peer("a", [4, 4, 4]), peer("b", [0, 8, 10]), peer("c", [0, 0, 0])].concat());
        assert_eq!([0.4, 0.99].map(|share| metrics.quantile("t", share)), [Some(1.5), Some(2.0)]);
        assert_eq!(metrics.quantile("other", 0.5), None);
    }

    #[test]
    fn only_data_for_this_member_is_progress() {
        let feed = |bytes: &str, snapshots: &str, replies: u32| {
            let text = format!(
                "etcd_network_peer_sent_bytes_total{{To=\"abc\"}} 9e+09\n\
                 etcd_network_peer_sent_bytes_total{{To=\"ab\"}} {bytes}\n\
                 etcd_network_peer_received_bytes_total{{From=\"ab\"}} {replies}\n\
                 etcd_network_snapshot_send_inflights_total{{To=\"ab\"}} {snapshots}\n"
            );
            Feed::parse(&Metrics(text), MemberId(0xab))
        };
        assert!(feed("1.5e+06", "0", 2).is_ahead_of(feed("1000", "0", 1)));
        assert!(feed("1000", "1", 2).is_ahead_of(feed("1000", "1", 1)));
        assert!(!feed("3000", "0", 2).is_ahead_of(feed("1000", "0", 1)));
        assert!(!feed("1.5e+06", "1", 1).is_ahead_of(feed("1000", "0", 1)), "a frozen member is fed too");
    }
}
