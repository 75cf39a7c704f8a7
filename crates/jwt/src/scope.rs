//! RabbitMQ's scopes: `ACTION:VHOST/RESOURCE/KEY`, where each part is a glob.

use fancy_regex::escape;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use warren_core::{Action, Matcher, Scope};

use crate::claims::Claims;

/// What the core fills in. It is given the last two only where the token has no such claim.
const CORE_VARIABLES: [&str; 3] = ["vhost", "username", "client_id"];
/// A scope without a key permits no key of a topic exchange, as on RabbitMQ.
const NO_KEY: &str = r"\b\B";

/// What cannot be understood permits nothing.
pub(crate) fn parse(text: &str, claims: &Claims) -> Option<Scope> {
    let (action, path) = text.split_once(':')?;
    let action = match action {
        "configure" => Action::Configure,
        "write" => Action::Write,
        "read" => Action::Read,
        _ => return None,
    };
    let matcher = |glob| expression_for(glob, claims).map(Matcher::from);
    let (vhost, resource, key) = match path.split('/').collect::<Vec<_>>()[..] {
        [vhost, resource] => (vhost, resource, NO_KEY.to_owned().into()),
        [vhost, resource, key] => (vhost, resource, matcher(key)?),
        _ => return None,
    };
    Some(Scope { action, vhost: matcher(vhost)?, resource: matcher(resource)?, key })
}

/// A name or a prefix comes out in the form that the core matches without compiling it.
fn expression_for(glob: &str, claims: &Claims) -> Option<String> {
    let pieces = glob.split('*').map(|piece| expand(piece, claims));
    let joined = pieces.collect::<Option<Vec<_>>>()?.join(".*");
    Some(if glob.ends_with('*') { format!("^{joined}") } else { format!("^{joined}$") })
}

/// A claim stands only for itself, so a user who is called `*` gains nothing by it.
fn expand(mut piece: &str, claims: &Claims) -> Option<String> {
    let mut expression = String::new();
    while let Some((before, rest)) = piece.split_once('{') {
        let (name, after) = rest.split_once('}')?;
        expression += &literal(before)?;
        expression += &match claims.get(name).and_then(Value::as_str) {
            Some(value) if name != "vhost" => escape(value).into_owned(),
            _ if CORE_VARIABLES.contains(&name) => format!("{{{name}}}"),
            _ => return None,
        };
        piece = after;
    }
    Some(expression + &literal(piece)?)
}

/// RabbitMQ decodes it like a query string, in which `+` is a space.
fn literal(encoded: &str) -> Option<String> {
    Some(escape(&percent_decode_str(&encoded.replace('+', " ")).decode_utf8().ok()?).into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn claims() -> Claims {
        let claims =
            json!({"sub": "a.*", "client_id": "app", "vhost": "x", "odd": "{vhost}", "n": 1});
        serde_json::from_value(claims).unwrap()
    }

    #[test]
    fn a_glob_matches_a_whole_name() {
        let cases = [
            ("*", "", true),
            ("orders", "orders", true),
            ("orders", "orders2", false),
            ("orders", "my-orders", false),
            ("a.b", "axb", false),
            ("a.*", "a.b.c", true),
            ("*-in", "x-in", true),
            ("*-in", "x-in2", false),
            ("a*b*c", "a-b-b-c", true),
            ("%2F", "/", true),
            ("a%2A", "a*", true),
            ("a%2A", "ab", false),
            ("a+%2B%C3%A9", "a +é", true),
            ("(a|b)", "a", false),
            ("u-{sub}-*", "u-a.*-1", true),
            ("u-{sub}-*", "u-a.b-1", false),
            ("{client_id}", "app", true),
        ];
        for (glob, name, expected) in cases {
            let scope = parse(&format!("read:*/{glob}/*"), &claims()).unwrap();
            assert_eq!(scope.resource.is_match(name), expected, "{glob} against {name}");
        }
    }

    #[test]
    fn only_the_scope_itself_can_name_a_variable_of_the_core() {
        let scope = parse("write:%7Bvhost%7D/{odd}/{vhost}.{username}.*", &claims()).unwrap();
        let expressions = [&scope.vhost, &scope.resource, &scope.key].map(Matcher::as_str);
        assert_eq!(expressions, [r"^\{vhost\}$", r"^\{vhost\}$", r"^{vhost}\.{username}\..*"]);
    }

    #[test]
    fn a_scope_without_a_key_matches_none() {
        let key = parse("write:*/*", &claims()).unwrap().key;
        assert!(Matcher::new(key.as_str()).is_ok() && !key.is_match("") && !key.is_match("a b"));
    }

    #[test]
    fn a_scope_that_makes_no_sense_is_left_out() {
        let paths = ["*", "*/*/*/*", "*/{absent}", "*/{n}", "*/{sub", "*/%ff"];
        for text in paths.map(|it| format!("read:{it}")).iter().chain([&"all:*/*".into()]) {
            assert_eq!(parse(text, &claims()), None, "{text}");
        }
    }
}
