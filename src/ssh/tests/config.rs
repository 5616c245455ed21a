//! The `ssh_config` parser.

use super::jumble;
use crate::ssh::config::{Config, File, Options, Query, expand_tokens};

/// Parses `text`, where every `Include` names one file that holds `included`.
fn parse(text: &str, included: &str) -> Config {
    let file =
        |name: &str, text: &str| File { name: name.to_owned(), text: quorate_adapters::text::decode(text.as_bytes()) };
    let mut config = Config::default();
    config.add(&file("config", text), &mut |name| vec![file(name, included)]);
    config
}

fn options<'a>(config: &'a Config, alias: &str) -> Options<'a> {
    config.options(&Query { alias, user: None, local_user: "me" })
}

#[test]
fn the_first_value_wins_and_identities_add_up() {
    let text = "\u{feff}Port=2200\r\nAddKeysToAgent confirm\nHost a* !ab\n\tuser = one # note\n IdentityFile \"x y\"\n\
                Host=*\n User two\n Port 1\n IdentityFile z\\ 1\n";
    let config = parse(text, "");
    let found = options(&config, "aa");
    assert_eq!((found.first("user"), found.first("port")), (Some("one"), Some("2200")));
    assert_eq!(found.all("identityfile"), ["x y", "z 1"]);
    assert_eq!(options(&config, "ab").first("user"), Some("two"));
    assert!(config.notices.is_empty());
}

#[test]
fn an_include_stays_inside_its_block() {
    let config = parse("Host a\nInclude more\nPort 2\n", "Host *\nUser inner\nHost other\nPort 3");
    let found = options(&config, "a");
    assert_eq!((found.first("user"), found.first("port")), (Some("inner"), Some("2")));
    assert_eq!(options(&config, "other").first("user"), None);
}

#[test]
fn a_file_that_includes_itself_ends() {
    assert!(parse("Include x", "Include x x x\nUser u").notices[0].contains("nests too deep"));
}

#[test]
fn match_sees_the_host_name_and_user_so_far() {
    let text =
        "Host a\nHostName %h.test\nUser ops\nMatch host *.test user ops !originalhost b\nPort 2\nMatch all\nPort 3";
    let config = parse(text, "");
    assert_eq!(options(&config, "a").first("port"), Some("2"));
    assert_eq!(options(&config, "c.test").first("port"), Some("3"));
}

#[test]
fn other_matches_are_skipped_with_a_notice_only_where_it_matters() {
    let config = parse("Host a\nMatch exec \"test 1\" host a\nPort 2\nMatch final all\nSendEnv LANG", "");
    let found = options(&config, "a");
    assert_eq!(found.first("port"), None);
    assert_eq!(found.notices, ["config line 2: skipped this block, as `Match exec` is not supported"]);
    assert!(options(&config, "b").notices.is_empty());
}

#[test]
fn a_broken_host_line_still_ends_the_block_above() {
    let config = parse("Host a\nPort many\nHost \"b\nUser wrong", "");
    assert_eq!(options(&config, "a").first("user"), None);
    assert_eq!(config.notices.len(), 2);
}

#[test]
fn tokens_expand_once() {
    let value_of = |token| (token == 'h').then(|| "%h".to_owned());
    assert_eq!(expand_tokens("%h 100%%", &value_of).unwrap(), "%h 100%");
    assert_eq!(expand_tokens("%z", &value_of).unwrap_err(), "%z");
}

#[test]
fn junk_changes_neither_an_earlier_value_nor_a_later_block() {
    let mut rng = fastrand::Rng::with_seed(4);
    let pieces = [
        "\nHost ",
        "\nMatch ",
        "\nInclude ",
        "\nUser ",
        "\nHostName ",
        "\nProxyCommand ",
        "\n",
        "\r\n",
        " ",
        "=",
        "\"",
        "'",
        "\\",
        "#",
        "*",
        "!",
        "%",
        "a",
        "é",
        "\0",
        "all ",
        "host ",
        "exec ",
    ];
    for _ in 0..2000 {
        let (junk, included) = (jumble(&mut rng, &pieces), jumble(&mut rng, &pieces).replace("Include", ""));
        let config = parse(&format!("User first\n{junk}\nHost a\nPort 2"), &included);
        let found = options(&config, "a");
        assert_eq!((found.first("user"), found.first("port")), (Some("first"), Some("2")), "{junk:?}");
        assert_eq!(options(&config, "b").first("port"), None, "{junk:?}");
    }
}

#[test]
fn a_quoted_value_reads_back_unchanged() {
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..2000 {
        let value = format!("k{}", jumble(&mut rng, &[" ", "\t", "#", "=", "\"", "'", "\\", "é", "x"]));
        let config = parse(&format!("IdentityFile \"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"")), "");
        assert_eq!(options(&config, "a").all("identityfile"), [value]);
    }
}
