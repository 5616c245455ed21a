//! What is settled before a bucket is first asked.

mod service;

use std::time::Duration;

use quorate_core::model::{Bucket, Code, Diagnostic, Secret, SecretSource};

use super::S3Store;
use super::client::region_in;
use super::errors::Failure;
use super::login::Login;
use super::profile::settings;

const CREDENTIALS: &str = "\u{feff}[default]\r\naws_access_key_id = D\r\naws_secret_access_key=d=\r\n\
    ; [other]\n[ work ] # ours\n  AWS_ACCESS_KEY_ID = W # old\naws_secret_access_key = w\naws_session_token = t\n";

fn with_keys() -> Bucket {
    let inline = |text| SecretSource::Inline(Secret::new(text));
    let keys = Some((inline("F"), inline("f")));
    Bucket { endpoint: "localhost:1".into(), name: "b".into(), keys, ..Bucket::default() }
}

/// The keys that were found, or the number of a role's settings.
fn login(bucket: &Bucket, variables: &[(&str, &str)]) -> Result<String, Diagnostic> {
    let variable = |name: &str| variables.iter().find(|(it, _)| *it == name).map(|(_, value)| (*value).to_owned());
    Ok(match Login::find(bucket, &variable)? {
        Login::Keys(keys) => {
            let all = [keys.access_key, keys.secret_key].into_iter().chain(keys.token);
            all.map(|it| it.expose().to_owned()).collect::<Vec<_>>().join(" ")
        }
        Login::Role(settings) => format!("role {}", settings.len()),
    })
}

#[test]
fn keys_come_from_the_file_then_the_environment_then_a_profile_then_a_role() {
    let home = tempfile::tempdir().unwrap();
    std::fs::create_dir(home.path().join(".aws")).unwrap();
    std::fs::write(home.path().join(".aws/credentials"), CREDENTIALS).unwrap();
    std::fs::write(home.path().join(".aws/config"), "[profile c]\naws_access_key_id=C\naws_secret_access_key=c")
        .unwrap();
    let (home, bare) = (("HOME", home.path().to_str().unwrap()), Bucket::default());
    let set = [home, ("AWS_ACCESS_KEY_ID", "E"), ("AWS_SECRET_ACCESS_KEY", "e"), ("AWS_SESSION_TOKEN", "t")];
    assert_eq!(login(&with_keys(), &set).unwrap(), "F f");
    assert_eq!(login(&bare, &set).unwrap(), "E e t");
    assert_eq!(login(&bare, &[home]).unwrap(), "D d=");
    assert_eq!(login(&bare, &[home, ("AWS_PROFILE", "work")]).unwrap(), "W w t");
    assert_eq!(login(&bare, &[home, ("AWS_PROFILE", "c")]).unwrap(), "C c");
    assert_eq!(login(&bare, &[("AWS_WEB_IDENTITY_TOKEN_FILE", "f"), ("AWS_ROLE_ARN", "r")]).unwrap(), "role 2");
    assert_eq!(login(&bare, &[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "/u")]).unwrap(), "role 1");
    let pod = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", "u"), ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "f")];
    assert_eq!(login(&bare, &pod).unwrap(), "role 2");
    assert_eq!(login(&bare, &[]).unwrap(), "role 0");

    for (variables, words) in [
        (&set[..2], "only one of"),
        (&[home, ("AWS_PROFILE", "other")], "\"other\" has no keys"),
        (&[("AWS_EC2_METADATA_DISABLED", "TRUE")], "there are no keys"),
        (&[("AWS_ACCESS_KEY_ID", "a\nb"), ("AWS_SECRET_ACCESS_KEY", "e")], "a character"),
    ] {
        assert!(login(&bare, variables).unwrap_err().message.contains(words), "{words}");
    }
}

#[test]
fn a_profile_that_needs_awss_tools_is_named_and_never_gives_way_to_a_role() {
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "[default]\nsso_session = a\n[profile ci]\ncredential_process = /bin/x y").unwrap();
    let file = ("AWS_CONFIG_FILE", config.path().to_str().unwrap());
    for (variables, profile, way) in
        [(&[file][..], "default", "SSO"), (&[file, ("AWS_PROFILE", "ci")], "ci", "credential_process")]
    {
        let Diagnostic { message, hints, .. } = login(&Bucket::default(), variables).unwrap_err();
        assert!(
            message.contains(way) && hints[0].contains(&format!("export-credentials --profile {profile} ")),
            "{message}"
        );
    }
}

#[test]
fn no_profile_gets_anothers_settings() {
    let mut random = fastrand::Rng::with_seed(5);
    let lines = ["[a]", "[profile a]", "[b]", "[", "[]", "# [a]", "", "=", "key", "é=é", "key = mine"];
    for _ in 0..2000 {
        let chosen: Vec<_> = (0..8).map(|_| *random.choice(&lines).unwrap()).collect();
        let section = |at: usize| chosen[..at].iter().rfind(|line| line.starts_with('['));
        let is_set = (0..8).any(|at| chosen[at] == "key = mine" && section(at).is_some_and(|it| it.ends_with("a]")));
        assert_eq!(settings(&chosen.join("\n"), "a").contains_key("key"), is_set, "{chosen:?}");
    }
}

#[test]
fn aws_addresses_name_their_region() {
    for host in ["s3.", "s3-", "s3.dualstack.", "s3-fips.", "bucket.vpce-1a2b-3.s3."] {
        assert_eq!(region_in(&format!("{host}eu-west-1.amazonaws.com")).as_deref(), Some("eu-west-1"));
    }
    assert_eq!(["s3.amazonaws.com", "s3.eu-west-1.example.com"].map(region_in), [None, None]);
}

#[tokio::test]
async fn a_bucket_that_makes_no_url_is_refused() {
    let endpoints = ["", "a b", "https://a", "a/b", "a:port", "a:99999", "u@a", "::1", "[127.0.0.1]", "127.0.0.1.2"];
    let mut buckets = endpoints.map(|it| Bucket { endpoint: it.into(), ..with_keys() }).to_vec();
    buckets.extend(["", "..", "a/b", "a b"].map(|it| Bucket { name: it.into(), ..with_keys() }));
    buckets.extend(["a//b", "../a"].map(|it| Bucket { folder: it.into(), ..with_keys() }));
    buckets.push(Bucket { region: Some("a\nb".into()), ..with_keys() });
    buckets.push(Bucket { ca: Some("not PEM".into()), ..with_keys() });
    for bucket in buckets {
        let result = S3Store::connect(&bucket, Duration::from_secs(1)).await;
        assert_eq!(result.err().map(|error| error.code), Some(Code::Usage), "{bucket:?}");
    }
}

#[test]
fn of_an_answer_only_the_code_is_shown() {
    for (code, words) in [
        ("SignatureDoesNotMatch", "keys were refused"),
        ("SlowDown", "SlowDown"),
        ("KMS.DisabledException", "(KMS.DisabledException)"),
        ("a hunter2", "400"),
    ] {
        let body = format!("status code: 400 Bad Request: <Code>{code}</Code><CanonicalRequest>hunter2");
        let diagnostic =
            Failure::from(object_store::Error::Generic { store: "S3", source: body.into() }).explain("host");
        assert!(diagnostic.message.contains(words) && !format!("{diagnostic:?}").contains("hunter2"), "{diagnostic}");
    }
}
