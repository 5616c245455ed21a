//! Where images come from: registries with logins, and archives.

use base64::Engine;

use super::kit::{assert_diagnosis, home, image, path_with_bin, quorate_with, write};
use crate::support::Lab;

/// Writes a `cluster.yml` whose image needs a login.
pub fn list_private(lab: &Lab, hosts: &[usize], settings: &str, password: Option<&str>) {
    let (registry, user) = (lab.fact("PRIVATE_REGISTRY"), lab.fact("PRIVATE_REGISTRY_USER"));
    let login =
        password.map(|it| format!("private_registries:\n- {{url: '{registry}', user: {user}, password: {it}}}\n"));
    let file = lab.file(hosts, settings).replace(lab.fact("REPOSITORY"), lab.fact("PRIVATE_REPOSITORY"));
    lab.write_file(&(file + &login.unwrap_or_default()));
}

#[test]
fn private_registries_serves_founders_and_newcomers() {
    let lab = Lab::up(2);
    let password = lab.fact("PRIVATE_REGISTRY_PASSWORD");
    list_private(&lab, &[1], "", None);
    lab.quorate(&["up"]).exits(1).says("can't pull").says("give the registry's login").says("Nothing was changed");
    list_private(&lab, &[1], "", Some("wrong"));
    assert_diagnosis(&lab, &[&["h1 image", "refused the login", "private_registries"]]);
    list_private(&lab, &[1], "", Some("{env: PULL_WITH}"));
    assert_diagnosis(&lab, &[&["h1 image", "PULL_WITH is not set"]]);
    lab.assert_cleared(&[1]);
    quorate_with(&lab, &[("PULL_WITH", password)], &["up"]).ok();

    write(lab.path("password"), &format!("{password}\n"));
    list_private(&lab, &[1, 2], "", Some("{file: password}"));
    assert_eq!(lab.up_as_planned(&[]), ["join etcd-h2"]);
    lab.assert_members(&[1, 2]);
}

fn docker_config(lab: &Lab) {
    let (registry, user) = (lab.fact("PRIVATE_REGISTRY"), lab.fact("PRIVATE_REGISTRY_USER"));
    let password = lab.fact("PRIVATE_REGISTRY_PASSWORD");
    list_private(lab, &[1], "", None);
    let doctor = |config: &str| {
        lab.on(1, "docker images -q | xargs -r docker rmi --force");
        write(home(lab, ".docker/config.json"), config);
        quorate_with(lab, &[("PATH", &path_with_bin(lab))], &["doctor"])
    };
    let stored = |password: &str| {
        let pair = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
        format!(r#"{{"auths": {{"http://{registry}": {{"auth": "{pair}"}}}}}}"#)
    };
    doctor(&stored("wrong")).exits(1).says("refused the login").says(".docker/config.json");
    doctor(&stored(password)).ok();
    doctor("{").exits(1).says("config.json is not valid");

    let config = format!(r#"{{"auths": {{"{registry}": {{}}}}, "credHelpers": {{"{registry}": "vault"}}}}"#);
    doctor(&config).exits(1).says("helper that can't be run");
    let reply = format!(r#"{{"Username": "{user}", "Secret": "{password}"}}"#);
    let helper = format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get {registry}' ] && echo '{reply}'\n");
    write(lab.path("bin/docker-credential-vault"), &helper);
    doctor(&config).ok();

    lab.list(&[1], "");
    write(lab.path("bin/docker-credential-vault"), "#!/bin/sh\ntouch asked\n");
    doctor(r#"{"credsStore": "vault"}"#).ok();
    assert!(!lab.path("asked").exists(), "a login was fetched for a public image");
}

fn archive(lab: &Lab) {
    let name = format!("{}:1/etcd", lab.fact("REGISTRY").split(':').next().unwrap());
    let (public, tagged) = (image(lab), format!("{name}:v{}", lab.fact("ETCD_VERSION")));
    let state = home(lab, "..");
    lab.on(1, &format!("docker pull -q {public}; docker tag {public} {tagged}; docker save {tagged} >/etcd.tar"));
    lab.on(1, "tar -cf /other.tar /etc/hostname");
    for file in ["etcd.tar", "other.tar"] {
        std::fs::copy(state.join("h1/disk/root").join(file), lab.path(file)).unwrap();
    }
    let list = |settings: &str| lab.write_file(&lab.file(&[1, 2], settings).replace(lab.fact("REPOSITORY"), &name));

    // Host 1 has the image, and so needs neither a registry nor the file.
    list("");
    assert_diagnosis(lab, &[&["h2 image", "can't pull", "image_archive"]]);
    list("image_archive: absent.tar");
    assert_diagnosis(lab, &[&["h2 image", "can't load absent.tar", "docker save"]]);
    list("image_archive: other.tar");
    assert_diagnosis(lab, &[&["h2 image", "can't load other.tar", "docker save"]]);
    list("image_archive: etcd.tar");
    lab.quorate(&["up"]).ok();
    lab.assert_members(&[1, 2]);
}

mod full {
    use super::*;

    #[test]
    fn the_operators_docker_config_or_an_archive_brings_the_image() {
        let lab = Lab::up(2);
        docker_config(&lab);
        archive(&lab);
    }
}
