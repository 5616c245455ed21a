//! A container that only holds a port open. Until something listens, a firewall that rejects looks like a free port.
//!
//! The one program that a host is sure to have is etcd. A joiner opens its peer port, and then asks its peer for the
//! member list. This one's peer is that very port, where nothing is read yet. So it serves nobody, and gives up and
//! exits after 10 s, even if the run that started it is killed.

use bollard::models::HostConfig;
use bollard::query_parameters::RemoveContainerOptions;
use quorate_adapters::util::lock;
use quorate_core::model::{Diagnostic, Image};

use super::{Docker, diagnostic};

const NAME: &str = "quorate-listener";

impl Docker {
    /// The port opens a moment after this returns.
    pub async fn start_listener(&self, image: &Image, port: u16) -> Result<(), Diagnostic> {
        let command = [
            "/usr/local/bin/etcd",
            "--name=a",
            "--data-dir=/quorate-listener",
            "--listen-client-urls=http://127.0.0.1:0",
            "--advertise-client-urls=http://127.0.0.1:0",
            &format!("--listen-peer-urls=http://0.0.0.0:{port}"),
            "--initial-advertise-peer-urls=http://127.0.0.1:0",
            &format!("--initial-cluster=a=http://127.0.0.1:0,b=http://127.0.0.1:{port}"),
            "--initial-cluster-state=existing",
        ];
        let tmpfs = Some([("/quorate-listener".to_owned(), "mode=700".to_owned())].into());
        let config = HostConfig { auto_remove: Some(true), tmpfs, ..Default::default() };
        let mut body = self.helper_body(&image.to_string(), &command, config);
        body.user = Some("0:0".to_owned());
        body.host_config.get_or_insert_default().network_mode = Some("host".to_owned());
        let id = self.helper_named(NAME.to_owned(), body).await.map_err(diagnostic)?;
        self.api.start_container(&id, None).await.map_err(diagnostic)
    }

    /// Ends this run's listener while the run goes on. A member's start waits for that.
    pub fn end_listener_soon(&self) {
        let (api, options) = (self.api.client.clone(), RemoveContainerOptions { force: true, v: true, link: false });
        *lock(&self.ending_listener) =
            Some(tokio::spawn(async move { drop(api.remove_container(NAME, Some(options)).await) }));
    }

    pub(super) async fn await_listener_end(&self) {
        let ending = lock(&self.ending_listener).take();
        if let Some(ending) = ending {
            let _ = ending.await;
            self.forget_helper(NAME);
        }
    }

    /// Ends the listener that a killed run left.
    pub async fn end_listener(&self) -> Result<(), Diagnostic> {
        self.delete(NAME).await
    }
}
