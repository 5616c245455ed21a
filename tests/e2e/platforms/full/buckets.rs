//! A small site's `MinIO`: one self-signed certificate, Object Lock, a region of its own, and a proxy before it.

use serde_json::json;

use crate::access::kit::{configure_docker, write};
use crate::support::{Lab, Output, Running, conda_program, eventually};

const KEYS: [&str; 2] = ["LABACCESSKEY", "lab-secret-key"];
const LOCK: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule><DefaultRetention>\
                    <Mode>COMPLIANCE</Mode><Days>1</Days></DefaultRetention></Rule></ObjectLockConfiguration>";

fn curl(lab: &Lab, rest: &str, args: &[&str]) -> Output {
    let mut command = lab.command("curl");
    command.args([
        "-sS",
        "--fail-with-body",
        "--noproxy",
        "*",
        "--cacert",
        "certs/public.crt",
        "--user",
        &KEYS.join(":"),
    ]);
    command.args(["--aws-sigv4", "aws:amz:site-1:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]).args(args);
    Running::start(command.arg(format!("https://localhost:9000/locked{rest}"))).finish()
}

#[test]
fn snapshots_reach_a_locked_bucket_from_here_and_through_a_proxy() {
    let lab = Lab::up(1);
    lab.shell(
        "mkdir certs; openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=minio -addext subjectAltName=DNS:localhost \
         -keyout certs/private.key -out certs/public.crt; openssl x509 -in certs/public.crt -noout -text | grep CA:TRUE",
    )
    .ok();
    // It listens where only the operator, and a proxy beside it, can reach it.
    let mut minio = lab.command(conda_program("minio-server", "minio").to_str().unwrap());
    minio.args(["server", "--address=127.0.0.1:9000", "--certs-dir=certs", "objects"]);
    minio.envs([("MINIO_ROOT_USER", KEYS[0]), ("MINIO_ROOT_PASSWORD", KEYS[1]), ("MINIO_SITE_REGION", "site-1")]);
    let _minio = Running::start(minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("CI", "on")]));
    eventually("the bucket is made", || {
        curl(&lab, "", &["-X", "PUT", "-H", "x-amz-bucket-object-lock-enabled: true"]).code == Some(0)
    });
    curl(&lab, "?object-lock=", &["-X", "PUT", "-d", LOCK]).ok();
    let address = lab.fact("OPERATOR_ADDRESS");
    write(lab.path("proxy.conf"), &format!("Listen {address}\nPort 3128\nBasicAuth lab hunter2\n"));
    write(lab.path("open.conf"), &format!("Listen {address}\nPort 3129\n"));
    let _proxies =
        ["proxy.conf", "open.conf"].map(|file| Running::start(lab.command("tinyproxy").args(["-d", "-c", file])));

    let list = |more: serde_json::Value| {
        let mut bucket = json!({
            "endpoint": "localhost:9000", "bucket_name": "locked", "folder": "etcd/",
            "access_key": KEYS[0], "secret_key": KEYS[1], "custom_ca": lab.read("certs/public.crt"),
        });
        bucket.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        lab.list(&[1], &format!("backup_config: {{interval: 2s, retention: 1, s3backupconfig: {bucket}}}"));
    };
    let uploads = || {
        let listing = curl(&lab, "?list-type=2&prefix=etcd%2Fscheduled", &[]).ok().stdout;
        listing.split("<Key>").skip(1).map(|it| it.split('<').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    list(json!({}));
    lab.quorate(&["up"]).exits(1).says("can't reach localhost:9000").says("`proxy`");
    list(json!({"proxy": format!("http://lab:hunter2@{address}:3128")}));
    lab.quorate(&["up", "-vvv"]).ok().never_says("hunter2");
    eventually("the host uploads through the file's proxy", || !uploads().is_empty());
    assert!(!lab.on(1, "docker inspect quorate-snapshots").contains("hunter2"));

    let proxies = json!({"https-proxy": format!("http://{address}:3129"), "no-proxy": lab.fact("REGISTRY")});
    configure_docker(&lab, 1, &json!({"proxies": proxies}));
    list(json!({}));
    lab.quorate(&["up", "--yes"]).ok();
    let before = uploads().pop();
    eventually(
        "it uploads through Docker's proxy, and prunes",
        || matches!(&uploads()[..], [one] if Some(one) > before.as_ref()),
    );

    // More than one part of an upload.
    lab.shell("for key in $(seq 10); do head -c 1000000 /dev/urandom | base64 | \"$QUORATE\" etcdctl put $key; done")
        .ok();
    lab.quorate(&["snapshot", "save", "--name", "large", "--to", "s3"]).ok();
    lab.quorate(&["snapshot", "verify", "s3/large"]).ok();
    curl(&lab, "/etcd/large.db.zst?retention=", &[]).ok().says("COMPLIANCE");

    for (wrong, words) in [
        ("secret_key", "(SignatureDoesNotMatch)"),
        ("access_key", "(InvalidAccessKeyId)"),
        ("bucket_name", "(NoSuchBucket)"),
    ] {
        list(json!({wrong: "wrong"}));
        lab.quorate(&["snapshot", "verify", "s3/large"]).exits(1).says(words);
    }
    list(json!({"endpoint": "127.0.0.1:9000"}));
    lab.quorate(&["snapshot", "verify", "s3/large"]).exits(1).says("certificate of 127.0.0.1:9000 was refused");
    list(json!({"custom_ca": null}));
    lab.quorate(&["snapshot", "verify", "s3/large"]).exits(1).says("isn't trusted");
}
