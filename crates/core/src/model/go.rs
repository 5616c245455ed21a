//! Values as Go spells them, which is how etcd reads its flags and RKE its durations.

pub fn switch(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// Takes a sign, `_` between digits, and a prefix for the base. A leading zero means octal.
pub fn integer(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let bases = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)];
    let prefixed = bases.into_iter().find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.filter(|_| unsigned != "0").unwrap_or((&unsigned, 10));
    let number = i128::from(u64::from_str_radix(&digits.replace('_', ""), radix).ok()?);
    Some(if text.starts_with('-') { -number } else { number })
}

/// Reads a duration, such as `1h30m` or `1.5h`.
pub fn nanoseconds(mut text: &str) -> Option<u128> {
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = 0_u128;
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|character| !is_numeric(character))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let unit: u128 = match unit {
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "s" => 1_000_000_000,
            "m" => 60_000_000_000,
            "h" => 3_600_000_000_000,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = u128::from(format!("{whole}{fraction}").parse::<u64>().ok()?);
        total = total.checked_add(digits * unit / 10_u128.checked_pow(fraction.len().try_into().ok()?)?)?;
        text = rest;
    }
    Some(total)
}
