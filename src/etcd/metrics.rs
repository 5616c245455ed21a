//! Reads from a leader's metrics whether a member is catching up. The member itself is silent until it has.

use super::Etcd;
use crate::model::MemberId;

/// What a leader has sent to one member.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Feed {
    bytes: f64,
    is_sending_snapshot: bool,
}

impl Feed {
    /// Heartbeats alone come to a few kilobytes between two looks.
    const MORE_THAN_HEARTBEATS: f64 = 64.0 * 1024.0;

    pub fn is_ahead_of(self, earlier: Self) -> bool {
        self.is_sending_snapshot || self.bytes - earlier.bytes > Self::MORE_THAN_HEARTBEATS
    }

    /// The same count, with nothing under way.
    pub fn paused(self) -> Self {
        Self { is_sending_snapshot: false, ..self }
    }

    fn parse(metrics: &str, to: MemberId) -> Self {
        let value = |name: &str| {
            let series = format!("{name}{{To=\"{to}\"}} ");
            metrics.lines().find_map(|line| line.strip_prefix(&series)?.parse::<f64>().ok()).unwrap_or_default()
        };
        Self {
            bytes: value("etcd_network_peer_sent_bytes_total"),
            is_sending_snapshot: value("etcd_network_snapshot_send_inflights_total") > 0.0,
        }
    }
}

impl Etcd {
    pub async fn feed(&self, to: MemberId) -> Option<Feed> {
        Some(Feed::parse(&String::from_utf8_lossy(&self.get("/metrics").await?), to))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_data_for_this_member_is_progress() {
        let feed = |bytes: &str, snapshots: &str| {
            let text = format!(
                "etcd_network_peer_sent_bytes_total{{To=\"abc\"}} 9e+09\n\
                 etcd_network_peer_sent_bytes_total{{To=\"ab\"}} {bytes}\n\
                 etcd_network_snapshot_send_inflights_total{{To=\"ab\"}} {snapshots}\n"
            );
            Feed::parse(&text, MemberId(0xab))
        };
        assert!(feed("1.5e+06", "0").is_ahead_of(feed("1000", "0")));
        assert!(feed("1000", "1").is_ahead_of(feed("1000", "1")));
        assert!(!feed("3000", "0").is_ahead_of(feed("1000", "0")));
    }
}
