//! The syntax of `${PATH}`.

use crate::yaml::Path;

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    Reference(Path),
}

pub fn parse(text: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    let mut literal = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            literal.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (path, after) = after.split_once('}').ok_or("this `${` is never closed")?;
        literal.push_str(before);
        if !literal.is_empty() {
            parts.push(Part::Text(std::mem::take(&mut literal)));
        }
        parts.push(Part::Reference(path.trim().parse()?));
        rest = after;
    }
    literal.push_str(rest);
    if !literal.is_empty() {
        parts.push(Part::Text(literal));
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubled_dollar_is_literal() {
        let expected = [Part::Text("${a} $5 ".into()), Part::Reference(Path::of(&["b", "c"]))];
        assert_eq!(parse("$${a} $5 ${ b.c }").unwrap(), expected);
    }

    #[test]
    fn malformed_references_are_errors() {
        for text in ["${", "${}", "${a", "${a b}", "${A:-x}", "${${a}}"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
