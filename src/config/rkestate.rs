//! Takes the CA's key out of RKE's state file. Nothing else in it can be trusted to be what the hosts have.

use quorate_core::model::Secret;
use serde_json::Value;

/// The texts that may be the key, the one that was last deployed first. An error holds the line, and never the text.
pub fn ca_keys(text: &str) -> Result<Vec<Secret>, usize> {
    let state: Value = serde_json::from_str(text).map_err(|error| error.line())?;
    let key = |part: &str| state[part]["certificatesBundle"]["kube-ca"]["keyPEM"].as_str().map(Secret::new);
    Ok(["currentState", "desiredState"].into_iter().filter_map(key).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_that_was_never_deployed_still_has_its_key() {
        let text = r#"{"desiredState": {"certificatesBundle": {"kube-ca": {"keyPEM": "a"}}}, "currentState": {}}"#;
        assert_eq!(ca_keys(text), Ok(vec![Secret::new("a")]));
        assert_eq!((ca_keys("[]"), ca_keys("{\n\"a\": ")), (Ok(Vec::new()), Err(2)));
    }
}
