//! A real S3 server in the lab's network, behind TLS from a CA of its own. It checks every signature.

use std::path::PathBuf;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::{Lab, Output, Running, eventually};

const PORT: u16 = 8333;

/// `SeaweedFS` with one empty bucket, on the operator's address, where the hosts reach it too. Dropping it kills it.
///
/// Its CA is `s3-ca.pem` in the operator's folder.
pub struct S3<'a> {
    lab: &'a Lab,
    server: Option<Running>,
    pub endpoint: String,
    pub ca: String,
}

impl<'a> S3<'a> {
    pub const BUCKET: &'static str = "backups";
    pub const ACCESS_KEY: &'static str = "LABACCESSKEY";
    pub const SECRET_KEY: &'static str = "lab/secret+key0123456789";

    pub fn start(lab: &'a Lab) -> Self {
        let address = lab.fact("OPERATOR_ADDRESS");
        let (ca, cert, key) = certificates(address);
        let keys = serde_json::json!({"identities": [{
            "name": "lab",
            "credentials": [{"accessKey": Self::ACCESS_KEY, "secretKey": Self::SECRET_KEY}],
            "actions": ["Admin", "Read", "Write", "List"],
        }]});
        std::fs::create_dir_all(lab.path("s3")).unwrap();
        for (name, text) in [("s3-ca.pem", &ca), ("s3/cert", &cert), ("s3/key", &key), ("s3/keys", &keys.to_string())] {
            std::fs::write(lab.path(name), text).unwrap();
        }
        let mut s3 = Self { lab, server: None, endpoint: format!("{address}:{PORT}"), ca };
        s3.resume();
        s3
    }

    /// Kills the server. Its objects stay.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Starts the server, and waits until it stores an object.
    pub fn resume(&mut self) {
        // Its parts talk through sockets with fixed names in /tmp, so two labs' servers would share their objects.
        // Each of the operator's commands has its own mounts.
        let mut command = self.lab.command("sh");
        command
            .args(["-c", "mount --bind s3 /tmp && cd /tmp && exec \"$@\"", "sh"])
            .arg(conda_program("seaweedfs", "weed"));
        command.args(["server", "-ip=127.0.0.1", "-volume.max=40", "-master.volumeSizeLimitMB=1024"]);
        command.args(["-volume.minFreeSpace=0", "-master.telemetry=false", "-s3", "-s3.port.iceberg=0"]);
        command.args([format!("-s3.ip.bind={}", self.lab.fact("OPERATOR_ADDRESS")), format!("-s3.port={PORT}")]);
        command.args(["-dir=/tmp", "-s3.cert.file=/tmp/cert", "-s3.key.file=/tmp/key", "-s3.config=/tmp/keys"]);
        self.server = Some(Running::start(&mut command));
        eventually("the S3 server stores an object", || {
            self.curl("", &["-X", "PUT"]);
            self.curl(".ready", &["-T", "s3/keys"]).code == Some(0)
        });
        self.curl(".ready", &["-X", "DELETE"]).ok();
    }

    /// The `s3backupconfig` key for this server, on one line, with its keys and CA.
    pub fn config(&self, folder: &str) -> String {
        let settings = serde_json::json!({
            "endpoint": self.endpoint,
            "bucket_name": Self::BUCKET,
            "folder": folder,
            "access_key": Self::ACCESS_KEY,
            "secret_key": Self::SECRET_KEY,
            "custom_ca": self.ca,
        });
        format!("s3backupconfig: {settings}")
    }

    /// The key of every object in the bucket, in order.
    pub fn keys(&self) -> Vec<String> {
        let listing = self.curl("?list-type=2", &[]).ok().stdout;
        let mut keys: Vec<_> = listing.split("<Key>").skip(1).map(|it| it.split('<').next().unwrap().into()).collect();
        keys.sort();
        keys
    }

    /// A signed request for an object, or with `?…` for the bucket. Files in `args` are in the operator's folder.
    pub fn curl(&self, key: &str, args: &[&str]) -> Output {
        let mut command = self.lab.command("curl");
        command.args(["-sS", "--fail-with-body", "--max-time", "60", "--noproxy", "*", "--cacert", "s3-ca.pem"]);
        command.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        command.args(["--user", &format!("{}:{}", Self::ACCESS_KEY, Self::SECRET_KEY)]).args(args);
        let slash = if key.is_empty() || key.starts_with('?') { "" } else { "/" };
        let key = key.replace(':', "%3A").replace(' ', "%20");
        Running::start(command.arg(format!("https://{}/{}{slash}{key}", self.endpoint, Self::BUCKET))).finish()
    }
}

/// The CA, and the server's certificate and key.
fn certificates(address: &str) -> (String, String, String) {
    let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "lab S3 CA");
    let ca = params.self_signed(&ca_key).unwrap();
    let cert = CertificateParams::new([address.to_owned()]).unwrap().signed_by(&key, &Issuer::new(params, ca_key));
    (ca.pem(), cert.unwrap().pem(), key.serialize_pem())
}

/// Installs a package of conda-forge's in the lab's cache, once, and returns the path of one of its programs.
pub fn conda_program(package: &str, program: &str) -> PathBuf {
    let cache = PathBuf::from(std::env::var_os("LAB_CACHE").unwrap_or_else(|| "/var/cache/quorate-lab".into()));
    let lock = std::fs::File::create(cache.join(format!("{package}.lock"))).unwrap();
    lock.lock().unwrap();
    let program = cache.join(package).join("bin").join(program);
    if !program.exists() {
        let mut command = Command::new("micromamba");
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
        let status = command.arg(cache.join(package)).arg(package).status();
        assert!(status.is_ok_and(|it| it.success()), "the S3 tests need micromamba, to install {package}");
    }
    program
}
