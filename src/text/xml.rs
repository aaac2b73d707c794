//! Parses XML from a file, within limits that bound the parser's time, memory and stack.

use roxmltree::{Document, Node};

/// A limit, and its description for an error.
pub type Limit = (usize, &'static str);

/// The parser recurses. In hwloc's XML, a drive behind several PCI switches is about 15 levels deep.
const MAX_DEPTH: Limit = (64, "64 levels");
/// It compares each attribute of a tag with all others, and copies all namespaces for each tag that adds one.
const MAX_ATTRIBUTES: Limit = (256, "256 attributes in a tag");
const MAX_NAMESPACES: Limit = (256, "256 namespaces");
/// It reserves memory for an attribute at each `=`.
const MAX_ALL_ATTRIBUTES: Limit = (2_000_000, "2,000,000 attributes");
/// How markup starts and ends that may contain what looks like tags.
const NOT_TAGS: [(&str, &str); 3] = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];

#[derive(Debug)]
pub enum XmlError {
    /// With the description of the limit.
    TooLarge(&'static str),
    Malformed(roxmltree::Error),
}

/// A document type is refused, as a few of its entities can expand to gigabytes.
pub fn parse(xml: &str, max_tags: Limit) -> Result<Document<'_>, XmlError> {
    // These counts can only be too high.
    check(MAX_NAMESPACES, xml.matches("xmlns").count())?;
    check(max_tags, xml.matches('<').count())?;
    check(MAX_ALL_ATTRIBUTES, xml.matches('=').count())?;
    check_tags(xml)?;
    Document::parse(xml).map_err(XmlError::Malformed)
}

fn check((limit, text): Limit, count: usize) -> Result<(), XmlError> {
    if count > limit { Err(XmlError::TooLarge(text)) } else { Ok(()) }
}

fn check_tags(mut xml: &str) -> Result<(), XmlError> {
    let mut depth = 0_usize;
    while let Some((_, rest)) = xml.split_once('<') {
        xml = rest;
        if let Some((inside, end)) = NOT_TAGS.iter().find_map(|(start, end)| Some((rest.strip_prefix(start)?, end))) {
            xml = inside.split_once(end).map_or("", |(_, after)| after);
        } else if rest.starts_with('/') {
            depth = depth.saturating_sub(1);
        } else {
            // An attribute's value cannot contain `<`.
            let tag = rest.split('<').next().unwrap_or_default();
            let tag = &tag[..tag_end(tag).unwrap_or(tag.len())];
            check(MAX_ATTRIBUTES, unquoted(tag).filter(|&(_, character)| character == '=').count())?;
            depth += usize::from(!tag.ends_with('/'));
            check(MAX_DEPTH, depth)?;
        }
    }
    Ok(())
}

/// The offset of the `>` that ends an element's start tag. The parser does not keep it.
pub fn start_tag_end(element: Node<'_, '_>) -> usize {
    let range = element.range();
    tag_end(&element.document().input_text()[range.clone()]).map_or(range.end - 1, |offset| range.start + offset)
}

fn tag_end(tag: &str) -> Option<usize> {
    unquoted(tag).find(|&(_, character)| character == '>').map(|(offset, _)| offset)
}

/// The characters of a tag that are outside its attributes' values, with their offsets.
fn unquoted(tag: &str) -> impl Iterator<Item = (usize, char)> {
    let mut quote = None;
    tag.char_indices().filter(move |&(_, character)| {
        let was_quoted = quote.is_some();
        match quote {
            None if matches!(character, '"' | '\'') => quote = Some(character),
            Some(open) if open == character => quote = None,
            _ => {}
        }
        !was_quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_tags_count_towards_the_depth() {
        let nested = |start: &str, levels| format!("{}{}", start.repeat(levels), "</a>".repeat(levels));
        for start in ["<a><!-- </a> -->", "<a><![CDATA[</a><b>]]>", "<a><?b </a>?>", "<a b='/>'>", "<a><b/><!--<c>-->"]
        {
            assert!(parse(&nested(start, 64), (1000, "")).is_ok(), "{start}");
            assert!(matches!(parse(&nested(start, 65), (1000, "")), Err(XmlError::TooLarge("64 levels"))), "{start}");
        }
    }
}
