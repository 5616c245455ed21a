//! Parses `ssh_config` text and finds a host's options. It needs only `pattern`, so a fuzz target can include it.

use std::time::Duration;

use super::pattern;

/// OpenSSH's own limit on nested `Include`s.
const MAX_DEPTH: usize = 16;
/// Stops files that include one another several times over.
const MAX_FILES: usize = 1024;

/// The options that callers read.
const USED: [&str; 17] = [
    "certificatefile",
    "connecttimeout",
    "globalknownhostsfile",
    "hostkeyalias",
    "hostname",
    "identitiesonly",
    "identityagent",
    "identityfile",
    "knownhostscommand",
    "port",
    "proxycommand",
    "proxyjump",
    "requiredrsasize",
    "revokedhostkeys",
    "stricthostkeychecking",
    "user",
    "userknownhostsfile",
];

/// Options that would change how `ssh` connects, and that we don't follow.
const UNSUPPORTED: [&str; 5] =
    ["bindaddress", "bindinterface", "canonicalizehostname", "pkcs11provider", "proxyusefdpass"];

/// A file's name, for notices, and its text.
pub struct File {
    pub name: String,
    pub text: String,
}

/// A line that has a keyword.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Line {
    /// `FILE line N`.
    place: String,
    /// In lower case.
    keyword: String,
    arguments: Vec<String>,
    /// The files that an `Include` line stands for.
    included: Vec<Vec<Line>>,
}

/// Parsed files, in the order in which they apply.
#[derive(Debug, Default)]
pub struct Config {
    files: Vec<Vec<Line>>,
    included: usize,
    /// Lines that couldn't be read.
    pub notices: Vec<String>,
}

/// The login whose options are wanted.
pub struct Query<'a> {
    pub alias: &'a str,
    /// A user that the caller has already chosen.
    pub user: Option<&'a str>,
    pub local_user: &'a str,
}

/// The options that apply to one host, in file order.
#[derive(Debug, Default)]
pub struct Options<'a> {
    lines: Vec<&'a Line>,
    /// Lines that `ssh` would or might have followed.
    pub notices: Vec<String>,
}

/// Whether a block's options apply.
#[derive(Clone, Copy)]
enum Block<'a> {
    Applies,
    DoesNot,
    /// It depends on a `Match` criterion that we can't evaluate.
    Unknown(&'a Line, &'a str),
}

impl Config {
    /// Adds a file. `include` gives the files that one argument of an `Include` line names.
    pub fn add(&mut self, file: &File, include: &mut dyn FnMut(&str) -> Vec<File>) {
        let lines = self.parse(file, include, 0);
        self.files.push(lines);
    }

    fn parse(&mut self, file: &File, include: &mut dyn FnMut(&str) -> Vec<File>, depth: usize) -> Vec<Line> {
        let mut lines = Vec::new();
        for (text, number) in file.text.lines().zip(1_usize..) {
            let (keyword, rest) = split_keyword(text);
            let name = keyword.to_ascii_lowercase();
            let opens_block = name == "host" || name == "match";
            if !(opens_block || name == "include" || USED.contains(&&*name) || UNSUPPORTED.contains(&&*name)) {
                continue;
            }
            let place = format!("{} line {number}", file.name);
            let arguments = if name == "proxycommand" { Some(vec![rest.to_owned()]) } else { split_words(rest) };
            let arguments = arguments.filter(|arguments| are_valid(&name, arguments)).unwrap_or_default();
            if arguments.is_empty() {
                self.notices.push(format!("{place}: ignored {keyword}, whose value can't be read"));
                // A broken `Host` line still ends the block above it.
                if !opens_block {
                    continue;
                }
            }
            let mut included = Vec::new();
            for argument in arguments.iter().filter(|_| name == "include") {
                if depth >= MAX_DEPTH || self.included >= MAX_FILES {
                    self.notices
                        .push(format!("{place}: ignored {keyword}, which nests too deep or reads too many files"));
                    break;
                }
                for file in include(argument) {
                    self.included += 1;
                    included.push(self.parse(&file, include, depth + 1));
                }
            }
            lines.push(Line { place, keyword: name, arguments, included });
        }
        lines
    }

    pub fn options(&self, query: &Query) -> Options<'_> {
        let mut options = Options::default();
        for file in &self.files {
            options.collect(file, query, Block::Applies);
        }
        options
    }
}

impl<'a> Options<'a> {
    /// The first line's arguments, since the first value wins. The keyword is in lower case.
    pub fn list(&self, keyword: &str) -> Option<&'a [String]> {
        self.lines.iter().find(|line| line.keyword == keyword).map(|line| line.arguments.as_slice())
    }

    pub fn first(&self, keyword: &str) -> Option<&'a str> {
        self.list(keyword)?.first().map(String::as_str)
    }

    /// Every value of an option that adds up, such as `IdentityFile`.
    pub fn all(&self, keyword: &str) -> Vec<&'a str> {
        let lines = self.lines.iter().filter(|line| line.keyword == keyword);
        lines.filter_map(|line| line.arguments.first()).map(String::as_str).collect()
    }

    pub fn is_yes(&self, keyword: &str) -> bool {
        self.first(keyword).is_some_and(|value| value.eq_ignore_ascii_case("yes") || value.eq_ignore_ascii_case("true"))
    }

    /// `HostName`, with its `%h` filled in.
    pub fn host_name(&self, alias: &str) -> Option<String> {
        let name = self.first("hostname")?;
        Some(expand_tokens(name, &|token| (token == 'h').then(|| alias.to_owned())).unwrap_or_else(|_| name.to_owned()))
    }

    fn collect(&mut self, lines: &'a [Line], query: &Query, outer: Block<'a>) {
        let mut block = outer;
        for line in lines {
            match (line.keyword.as_str(), block) {
                ("host" | "match", _) => {
                    block = match self.evaluate(line, query) {
                        Block::Applies => outer,
                        other => other,
                    };
                }
                (_, Block::DoesNot) => {}
                ("include", _) => line.included.iter().for_each(|file| self.collect(file, query, block)),
                (_, Block::Unknown(opening, criterion)) => {
                    let place = &opening.place;
                    self.notices.push(format!("{place}: skipped this block, as `Match {criterion}` is not supported"));
                }
                (keyword, _) if UNSUPPORTED.contains(&keyword) => {
                    if !line.arguments.iter().all(|value| ["no", "none", "false"].contains(&value.as_str())) {
                        self.notices.push(format!("{}: ignored {keyword}, which is not supported", line.place));
                    }
                }
                // These two compete: whichever comes first is the one.
                ("proxyjump" | "proxycommand", _) if self.list("proxyjump").or(self.list("proxycommand")).is_some() => {
                }
                _ => self.lines.push(line),
            }
        }
    }

    fn evaluate(&self, line: &'a Line, query: &Query) -> Block<'a> {
        let mut words = line.arguments.iter().map(String::as_str);
        if line.keyword == "host" || line.arguments.is_empty() {
            return if pattern::list_matches(words, query.alias) { Block::Applies } else { Block::DoesNot };
        }
        let mut block = Block::Applies;
        while let Some(word) = words.next() {
            let (negated, word) = word.strip_prefix('!').map_or((false, word), |word| (true, word));
            let (criterion, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
            let name = criterion.to_ascii_lowercase();
            let takes_patterns = !["all", "canonical", "final"].contains(&name.as_str());
            let patterns = attached.or_else(|| takes_patterns.then(|| words.next()).flatten()).unwrap_or_default();
            let matches = |subject: &str| pattern::list_matches(patterns.split(','), subject);
            let holds = match name.as_str() {
                "all" => true,
                "host" => matches(self.host_name(query.alias).as_deref().unwrap_or(query.alias)),
                "originalhost" => matches(query.alias),
                "user" => matches(query.user.or(self.first("user")).unwrap_or(query.local_user)),
                "localuser" => matches(query.local_user),
                _ => {
                    block = Block::Unknown(line, criterion);
                    continue;
                }
            };
            if holds == negated {
                return Block::DoesNot;
            }
        }
        block
    }
}

fn are_valid(keyword: &str, arguments: &[String]) -> bool {
    arguments.first().is_some_and(|first| match keyword {
        "port" => first.parse::<u16>().is_ok_and(|port| port != 0),
        "connecttimeout" => first == "none" || parse_time(first).is_some(),
        _ => !first.is_empty(),
    })
}

/// Reads a time as OpenSSH writes it, such as `90` or `1m30s`.
pub fn parse_time(text: &str) -> Option<Duration> {
    let seconds = text.split_inclusive(char::is_alphabetic).try_fold(0_u32, |sum, part| {
        let number = part.trim_end_matches(char::is_alphabetic);
        let units = [("", 1), ("s", 1), ("m", 60), ("h", 3600), ("d", 86_400), ("w", 604_800)];
        let (_, unit) = units.into_iter().find(|(name, _)| part[number.len()..].eq_ignore_ascii_case(name))?;
        sum.checked_add(number.parse::<u32>().ok()?.checked_mul(unit)?)
    });
    Some(Duration::from_secs(seconds?.into()))
}

/// Splits `Keyword value` or `Keyword=value`.
fn split_keyword(line: &str) -> (&str, &str) {
    let line = line.trim_ascii();
    let (keyword, rest) = line.split_at(line.find([' ', '\t', '=']).unwrap_or(line.len()));
    let rest = rest.trim_ascii_start();
    (keyword, rest.strip_prefix('=').unwrap_or(rest).trim_ascii_start())
}

/// Splits at blanks, minding quotes, backslashes and a trailing comment. An open quote gives `None`.
fn split_words(text: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '#' if word.is_none() => break,
            ' ' | '\t' if quote.is_none() => words.extend(word.take()),
            '"' | '\'' if quote.is_none_or(|open| open == c) => {
                quote = quote.xor(Some(c));
                word.get_or_insert_default();
            }
            '\\' => {
                let escaped = chars.next_if(|next| "\\\"'".contains(*next) || (*next == ' ' && quote.is_none()));
                word.get_or_insert_default().push(escaped.unwrap_or(c));
            }
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

/// Fills in `%` tokens. The error is the token that `value_of` doesn't know.
pub fn expand_tokens(text: &str, value_of: &dyn Fn(char) -> Option<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (c == '%').then(|| chars.next()) {
            None | Some(Some('%')) => expanded.push(c),
            Some(Some(token)) => expanded.push_str(&value_of(token).ok_or_else(|| format!("%{token}"))?),
            Some(None) => return Err("%".to_owned()),
        }
    }
    Ok(expanded)
}
