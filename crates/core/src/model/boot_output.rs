//! A start task's output, cut down to what tells why it failed.

const LAST_LINES: usize = 6;
const LONGEST_LINE: usize = 300;
const SIGNS_OF_AN_ERROR: [&str; 9] =
    ["error", "fail", "fatal", "cannot", "denied", "refused", "not found", "timed out", "no such"];

/// The first error and the last lines. A line that comes again, with whatever numbers, is given once.
pub fn digest(output: &str) -> String {
    let mut lines: Vec<(&str, usize)> = Vec::new();
    let mut places = std::collections::HashMap::new();
    let mut last = 0;
    for line in output.lines().map(str::trim_end).filter(|line| !line.is_empty()) {
        last = *places.entry(without_numbers(line)).or_insert(lines.len());
        lines.extend((last == lines.len()).then_some((line, 0)));
        lines[last].1 += 1;
    }
    let first_error = lines.iter().position(|(line, _)| is_an_error(line));
    let is_shown = |at| Some(at) == first_error || at == last || at + LAST_LINES >= lines.len();
    let (mut text, mut left_out) = (Vec::new(), 0);
    for (at, &(line, times)) in lines.iter().enumerate() {
        if !is_shown(at) {
            left_out += times;
            continue;
        }
        text.extend((left_out > 0).then(|| format!("... ({left_out} more)")));
        left_out = 0;
        let line = String::from_iter(line.chars().take(LONGEST_LINE));
        text.push(if times > 1 { format!("{line} ({times} times)") } else { line });
    }
    text.join("\n")
}

/// What two lines, or two outputs, share if they differ only in times, counts and addresses.
pub fn without_numbers(text: &str) -> String {
    text.replace(|letter: char| letter.is_ascii_digit(), "")
}

/// A package such as libgpg-error0 is no error, so a sign counts only at the start of a word.
fn is_an_error(line: &str) -> bool {
    let words = format!(" {}", line.to_ascii_lowercase().replace(['[', '(', '\t'], " "));
    line.starts_with("E: ") || SIGNS_OF_AN_ERROR.iter().any(|sign| words.contains(&format!(" {sign}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_error_and_the_end_stay_and_repeats_are_folded() {
        let words =
            |range: std::ops::RangeInclusive<char>| String::from_iter(range.map(|it| format!("{it}\n")));
        let retries = String::from_iter((0..900).map(|nth| format!("{nth} s: waiting\nagain\n")));
        let output = format!(
            "Setting up libgpg-error0\nE: no space left\n{}{retries}the script failed\n",
            words('a'..='z')
        );
        assert_eq!(
            digest(&output),
            "... (1 more)\nE: no space left\n... (23 more)\nx\ny\nz\n0 s: waiting (900 times)\nagain (900 times)\nthe script failed"
        );
        assert_eq!((digest("one\n\ntwo\n").as_str(), digest("").as_str()), ("one\ntwo", ""));
    }
}
