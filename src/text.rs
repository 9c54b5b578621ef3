//! Users' text, on its way to somewhere that would take some characters for commands.

/// `text`, made safe for one line of a terminal or a YAML comment.
pub fn printable(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars() {
        match c {
            // These break a line, or reorder the text around them.
            '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                safe.extend(c.escape_unicode());
            }
            _ if c.is_control() => safe.extend(c.escape_default()),
            _ => safe.push(c),
        }
    }
    safe
}
