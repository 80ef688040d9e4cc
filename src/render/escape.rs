//! Escapes untrusted text, so that a terminal, a CI log or a markdown page displays it and does not
//! interpret it.

/// Inline code is truncated to this many characters. The diff shows the full text.
const INLINE_LENGTH: usize = 300;

fn is_invisible(c: char) -> bool {
    (c.is_control() && c != '\t')
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}

/// Writes each character that `needs_escape` selects as `\u{…}`.
fn escape_chars(text: &str, needs_escape: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if needs_escape(c) { escaped.extend(c.escape_unicode()) } else { escaped.push(c) }
    }
    escaped
}

/// Makes `text` one line, with terminal escapes, line breaks, bidirectional controls and other
/// invisible characters written as `\u{…}`.
pub fn visible(text: &str) -> String {
    escape_chars(text, is_invisible)
}

/// Several lines, each made [`visible`].
pub fn visible_lines(text: &str) -> String {
    text.lines().map(visible).collect::<Vec<_>>().join("\n")
}

/// Escapes workflow commands. GitHub's runner obeys `::command::` at the start of a line, and
/// `##[command]` anywhere.
pub fn for_log(text: &str) -> String {
    let line = |line: &str| {
        if line.trim_start().starts_with("::") {
            line.replacen("::", "\\::", 1)
        } else {
            line.to_owned()
        }
    };
    text.split_inclusive('\n').map(line).collect::<String>().replace("##[", "##\\[")
}

fn longest_run_of_backticks(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

/// Inline code that is safe in a table cell too, where a `|` would end the cell.
pub fn code(text: &str) -> String {
    let mut text = escape_chars(text, |c| is_invisible(c) || c == '|' || c == '\t');
    if let Some((end, _)) = text.char_indices().nth(INLINE_LENGTH) {
        text.replace_range(end.., "…");
    }
    let ticks = "`".repeat(longest_run_of_backticks(&text) + 1);
    let pad = if ticks.len() > 1 || text.is_empty() { " " } else { "" };
    format!("{ticks}{pad}{text}{pad}{ticks}")
}

/// Inline code for use in `<summary>`, whose content is HTML and not markdown.
pub fn html_code(text: &str) -> String {
    let text: String = visible(text).chars().take(INLINE_LENGTH).collect();
    format!("<code>{}</code>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

/// A fenced code block. A line that starts with `/` is indented, because GitLab could run it as a
/// quick action.
pub fn block<'a>(language: &str, lines: impl IntoIterator<Item = &'a str>) -> String {
    let line =
        |line: &str| format!("{}{}\n", if line.starts_with('/') { " " } else { "" }, visible(line));
    let body: String = lines.into_iter().map(line).collect();
    let fence = "`".repeat(longest_run_of_backticks(&body).max(2) + 1);
    format!("{fence}{language}\n{body}{fence}")
}

/// Formats a message as one line of markdown. Parts in backticks become inline code, and so does
/// every word that markdown or a forge might interpret. Escaping with a backslash would not be
/// enough: it does not stop an @mention or an issue reference.
pub fn prose(text: &str) -> String {
    let is_plain = |word: &str| {
        let inner = word.trim_end_matches([',', '.', ';', ':', ')', '?']);
        inner.chars().all(|c| c.is_alphanumeric() || "'\"(),-".contains(c))
            && !inner.to_lowercase().contains("gh-")
            && !inner.starts_with('-')
    };
    let mut parts: Vec<(bool, String)> = Vec::new();
    let mut push = |is_code: bool, text: &str| match parts.last_mut() {
        _ if text.is_empty() => {}
        Some((was_code, last)) if *was_code == is_code => last.push_str(text),
        _ => parts.push((is_code, text.to_owned())),
    };
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for (index, piece) in text.split('`').enumerate() {
        if index % 2 == 1 {
            push(true, piece);
            continue;
        }
        for word in piece.split_inclusive(' ') {
            let bare = word.trim_end_matches([' ', ',', '.', ';', ':']);
            push(!is_plain(bare), bare);
            push(false, &word[bare.len()..]);
        }
    }
    parts.iter().map(|(is_code, text)| if *is_code { code(text) } else { text.clone() }).collect()
}
