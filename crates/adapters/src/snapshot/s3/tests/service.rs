//! Answers that only AWS and other hosted services give, from a stand-in. It is reached through a proxy, so that its names
//! need no DNS.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use quorate_core::model::{Bucket, Secret, SecretSource};
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::snapshot::{LocalStore, S3Store};

/// A request's line and headers, in lower case.
async fn head(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        stream.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
    }
    Some(head.to_lowercase())
}

/// The status and any more headers, and the body.
fn answer(request: &str) -> (&'static str, String) {
    let error = |code| format!("<Error><Code>{code}</Code></Error>");
    let page = |key: &str, more: &str| {
        let object = format!("<Contents><Key>{key}</Key><Size>3</Size></Contents>");
        ("200 OK", format!("<ListBucketResult><Name>b</Name>{object}{more}</ListBucketResult>"))
    };
    let line = request.lines().next().unwrap();
    match () {
        () if !request.contains("/far-1/s3/") => {
            ("301 Moved\r\nx-amz-bucket-region: far-1", error("PermanentRedirect"))
        }
        () if !request.contains("host: b.localhost") => ("403 Forbidden", error("SecondLevelDomainForbidden")),
        () if line.starts_with("put") && !request.contains("content-md5: ") => ("400 Bad", error("InvalidRequest")),
        () if !line.starts_with("get") => ("200 OK\r\netag: a", String::new()),
        () if line.contains("token=a%2b%2f") => {
            page("etcd/old.db", "<CommonPrefixes><Prefix>etcd//</Prefix></CommonPrefixes>")
        }
        () if line.contains("prefix=etcd%2f ") => {
            page("etcd/notes", "<NextContinuationToken>a+/</NextContinuationToken>")
        }
        () if line.contains("prefix=etcd%2f%2f") => page("etcd//rke:1.zip", ""),
        () if line.contains("prefix=") => page("etcd/index/old.json", ""),
        () if line.contains(" /etcd//rke%3a1.zip ") => ("200 OK", "zip".to_owned()),
        () if line.contains("/old.") => ("403 Forbidden", error("InvalidObjectState")),
        () => ("404 Not Found", error("NoSuchKey")),
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor) -> Option<()> {
    let mut stream = BufReader::new(stream);
    head(&mut stream).await?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.ok()?;
    let mut stream = BufReader::new(tls.accept(stream).await.ok()?);
    loop {
        let request = head(&mut stream).await?;
        let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        stream.read_exact(&mut vec![0; length.unwrap_or(0)]).await.ok()?;
        let (status, body) = answer(&request);
        let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        stream.write_all(response.as_bytes()).await.ok()?;
    }
}

async fn bucket() -> Bucket {
    let mut params = rcgen::CertificateParams::new(["localhost".to_owned(), "b.localhost".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    let key = rcgen::KeyPair::generate().unwrap();
    let cert = params.self_signed(&key).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![cert.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()));
    let (tls, listener) =
        (TlsAcceptor::from(Arc::new(config.unwrap())), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let proxy = Some(SecretSource::Inline(Secret::new(format!("http://{}", listener.local_addr().unwrap()))));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(serve(stream, tls.clone()));
        }
    });
    Bucket { folder: "etcd".into(), ca: Some(cert.pem()), proxy, ..super::with_keys() }
}

#[tokio::test]
async fn a_far_virtual_hosted_bucket_with_rkes_keys_and_archived_objects_works() {
    let store = S3Store::connect(&bucket().await, Duration::from_secs(60)).await.unwrap();
    store.probe().await.unwrap();
    let all = store.list().await.unwrap();
    assert_eq!(all.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["rke:1", "old"]);
    assert_eq!(store.find(&all[0].name).await.unwrap()[0].file, all[0].file);

    let (folder, mut text) = (tempfile::tempdir().unwrap(), String::new());
    let scratch = LocalStore::new(folder.path());
    let file = store.get(&all[0], &scratch, &|_, _| {}).await.unwrap();
    crate::snapshot::FromStart::new(&file).read_to_string(&mut text).unwrap();
    assert_eq!(text, "zip");
    let archived = store.get(&all[1], &scratch, &|_, _| {}).await.unwrap_err();
    assert!(archived.message.ends_with("it is archived (InvalidObjectState)"), "{archived}");
}
