//! Text that a shell or a path could take for more than text stays text, or is refused.

use super::kit::{home, list_nodes, list_with, quoted, write};
use crate::support::Lab;

/// Each would make a file called `ran` if a shell read it, or leave its folder.
const ODD: [&str; 7] =
    ["a b", "a'; touch ran; '", "a\"; touch ran; \"", "$(touch ran)", "`touch ran`", "../../ran", "a\ntouch ran"];

#[test]
fn odd_text_stays_text_or_is_refused() {
    let lab = Lab::up(1);
    write(home(&lab, ".ssh/config"), "Match user *ran*,a?b\n  ProxyCommand echo %r %h\n");
    for text in ODD {
        refusals(&lab, text);
    }
    kept_as_text(&lab);
    assert_eq!(lab.on(1, "find / /run -xdev -name ran"), "");
    assert_eq!(lab.shell("find . ~ -name ran").ok().stdout, "");
}

fn refusals(lab: &Lab, text: &str) {
    let (value, address) = (quoted(text), lab.address(1));
    let nodes = [
        format!("address: {value}"),
        format!("address: {address}, internal_address: {value}"),
        format!("address: {address}, hostname_override: {value}"),
    ];
    for node in nodes {
        list_nodes(lab, &[node], "");
        lab.quorate(&["validate"]).exits(2);
    }
    let settings =
        [format!("extra_names: [{value}]"), format!("image: {value}"), format!("extra_args: {{{value}: x}}")];
    for setting in settings {
        lab.list(&[1], &setting);
        lab.quorate(&["validate"]).exits(2);
    }
    list_with(lab, &[1], "", &format!("bastion_host: {{address: {value}}}"));
    lab.quorate(&["validate"]).exits(2);

    let path = quoted(&format!("/srv/{text}"));
    if text.contains("..") || text.contains('\n') {
        list_with(lab, &[1], "", &format!("prefix_path: {path}"));
        lab.quorate(&["validate"]).exits(2);
        lab.list(&[1], &format!("extra_binds: ['/srv:/srv']\nextra_args: {{data-dir: {path}}}"));
        lab.quorate(&["validate"]).exits(2);
    }
    // These two are words in a command, on the operator's machine and on the host.
    for keys in [format!("user: {value}"), format!("user: lab, docker_socket: {path}")] {
        list_nodes(lab, &[format!("address: {address}, {keys}")], "");
        let output = lab.quorate(&["plan"]);
        assert!(matches!(output.code, Some(2 | 3)), "{output}");
    }
}

fn kept_as_text(lab: &Lab) {
    let odd = "a b'c\"$(touch ran)`touch ran`;*";
    let (prefix, value) = (format!("/srv/{odd}"), format!("{odd}\n../x"));
    let settings = format!(
        "extra_args: {{host-whitelist: {}}}\nextra_env: [{}]",
        quoted(&value),
        quoted(&format!("NOTE={value}"))
    );
    let config = format!("{odd}.yml");
    let top = format!("prefix_path: {}\ncluster_name: {}\n", quoted(&prefix), quoted(odd));
    write(lab.path(&config), &(lab.file(&[1], &settings) + &top));
    lab.quorate(&["up", "--config", &config]).ok();

    let container: serde_json::Value = serde_json::from_str(&lab.on(1, "docker inspect etcd")).unwrap();
    let has = |list: &str, text: String| container[0]["Config"][list].as_array().unwrap().contains(&text.into());
    assert!(has("Cmd", format!("--host-whitelist={value}")) && has("Env", format!("NOTE={value}")), "{container}");
    assert_eq!(lab.on(1, "ls -d /srv/*"), prefix);
    lab.shell("eval \"$(\"$QUORATE\" env --config a*.yml)\"; etcdctl --command-timeout=60s put a b").ok();
    lab.quorate(&["remove", "--yes", "--config", &config]).ok();
    assert_eq!(lab.on(1, "find /srv ! -type d"), "");
}
