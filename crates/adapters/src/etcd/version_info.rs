//! What bears on a change of version: the cluster's own version, and features that some upgrade steps can't take along.

use etcd_client::DowngradeOptions;
use quorate_core::model::{EtcdVersion, Minor};
use serde::Deserialize;

use super::{CallError, Etcd, READ_TIME, call, errors, within};

/// Reads `3.5.0`. A new cluster says `not_decided`.
pub(super) fn minor(text: &str) -> Option<Minor> {
    EtcdVersion::parse(text).map(EtcdVersion::minor)
}

/// Reads the reply to `/version`.
pub(super) fn cluster_minor(reply: &[u8]) -> Option<Minor> {
    #[derive(Deserialize)]
    struct Versions {
        etcdcluster: String,
    }
    minor(&serde_json::from_slice::<Versions>(reply).ok()?.etcdcluster)
}

/// Reads the reply to `/v2/keys/`.
fn lists_keys(reply: &[u8]) -> bool {
    serde_json::from_slice::<serde_json::Value>(reply).is_ok_and(|json| json["node"]["nodes"][0].is_object())
}

impl Etcd {
    /// The minor version that the members have agreed on.
    pub async fn cluster_minor(&self) -> Option<Minor> {
        cluster_minor(&self.get("/version").await?)
    }

    /// Only 3.5 and later can be asked outright. From 3.2 on, etcd turns a login away in other words while it is off.
    pub async fn has_auth(&self) -> Option<bool> {
        let mut client = self.client.auth_client();
        let login = within(READ_TIME, client.authenticate("quorate-probe".to_owned(), "none".to_owned())).await;
        login.err().map_or(Some(true), |diagnostic| errors::says_auth_is_on(&diagnostic))
    }

    /// Keys can't be seen while the v2 API is off.
    pub async fn has_v2_keys(&self) -> Option<bool> {
        self.get("/v2/keys/").await.map(|reply| lists_keys(&reply))
    }

    /// Has etcd check that it can go back to this minor, and lower the cluster's version and each member's storage.
    pub async fn downgrade(&self, (major, minor): Minor) -> Result<(), CallError> {
        let (mut client, version) = (self.led.maintenance_client(), format!("{major}.{minor}"));
        call(client.downgrade(DowngradeOptions::Validate(version.clone()))).await?;
        call(client.downgrade(DowngradeOptions::Enable(version))).await
    }

    pub async fn cancel_downgrade(&self) -> Result<(), CallError> {
        call(self.led.maintenance_client().downgrade(DowngradeOptions::Cancel)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_etcd_replies() {
        assert_eq!(cluster_minor(br#"{"etcdserver":"3.5.30","etcdcluster":"3.4.0"}"#), Some((3, 4)));
        assert_eq!(cluster_minor(br#"{"etcdserver":"3.5.30","etcdcluster":"not_decided"}"#), None);
        assert!(lists_keys(br#"{"action":"get","node":{"dir":true,"nodes":[{"key":"/a","value":"1"}]}}"#));
        assert!(!lists_keys(br#"{"action":"get","node":{"dir":true}}"#));
        assert!(!lists_keys(b"404 page not found\n"));
    }
}
