//! A job's AdminComment, which we share with the site: `theirs azbatch: last loss azbatch: present wait`.

use std::fmt;

use super::slurm::REASON_PREFIX;

/// What we are doing to a job now. Each kind opens with words of its own, by which it is known again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoteKind {
    Waiting,
    Held,
    KeptOff,
}

impl NoteKind {
    fn opening(self) -> &'static str {
        match self {
            NoteKind::Waiting => "waiting for ",
            NoteKind::Held => "held until there is money: ",
            NoteKind::KeptOff => "kept off Azure's nodes until there is money: ",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub kind: NoteKind,
    /// What follows the opening words.
    pub text: String,
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.kind.opening(), self.text)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobComment {
    theirs: String,
    /// Why it last lost a node. This stays.
    pub loss: Option<String>,
    /// This goes with its cause.
    pub note: Option<Note>,
}

impl JobComment {
    pub fn read(text: &str) -> JobComment {
        let Some((before, ours)) = text.split_once(REASON_PREFIX) else {
            return JobComment { theirs: text.to_owned(), ..JobComment::default() };
        };
        // `AdminComment+=` appends a comma and no space, and we always write a space after one.
        let appended = ours.match_indices(',').find(|(at, _)| !ours[at + 1..].starts_with(' '));
        let (ours, after) = ours.split_at(appended.map_or(ours.len(), |(at, _)| at));
        let after = if before.trim().is_empty() { after.trim_start_matches(',') } else { after };
        let mut comment =
            JobComment { theirs: before.trim_end().to_owned() + after, ..JobComment::default() };
        for part in ours.split(REASON_PREFIX).map(str::trim) {
            let as_note =
                |kind: NoteKind| Some(Note { kind, text: part.strip_prefix(kind.opening())?.to_owned() });
            match [NoteKind::Waiting, NoteKind::Held, NoteKind::KeptOff].into_iter().find_map(as_note) {
                Some(note) => comment.note = Some(note),
                None => comment.loss = Some(part.to_owned()),
            }
        }
        comment
    }

    pub fn kind(&self) -> Option<NoteKind> {
        self.note.as_ref().map(|note| note.kind)
    }

    /// The last thing that we told the job.
    pub fn latest(&self) -> Option<String> {
        self.note.as_ref().map(Note::to_string).or_else(|| self.loss.clone())
    }
}

impl fmt::Display for JobComment {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let ours = self.loss.iter().cloned().chain(self.note.as_ref().map(Note::to_string));
        let ours = ours.map(|text| {
            let words = Vec::from_iter(text.split(',').map(str::trim).filter(|part| !part.is_empty()));
            format!("{REASON_PREFIX} {}", words.join(", ").replace(REASON_PREFIX, "azbatch"))
        });
        let theirs = Some(self.theirs.clone()).filter(|theirs| !theirs.is_empty());
        out.write_str(&Vec::from_iter(theirs.into_iter().chain(ours)).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_site_wrote_before_or_appended_after_ours_is_kept() {
        let table = [
            ("", ""),
            (" grant 7, part 2 ", " grant 7, part 2 "),
            ("azbatch: waiting for x, y", ""),
            ("grant=7 azbatch: evicted azbatch: waiting for x", "grant=7 azbatch: evicted"),
            ("grant=7 azbatch: waiting for x, y,ticket=9", "grant=7,ticket=9"),
            ("azbatch: evicted,ticket=9", "ticket=9 azbatch: evicted"),
        ];
        for (text, without_note) in table {
            assert_eq!(JobComment { note: None, ..JobComment::read(text) }.to_string(), without_note);
        }
    }

    #[test]
    fn any_text_of_ours_is_read_back_as_ours() {
        let note = Note { kind: NoteKind::Held, text: "a,b azbatch: c,".into() };
        let written = JobComment { loss: Some("x,y".into()), note: Some(note), ..JobComment::read("theirs") };
        let read = JobComment::read(&written.to_string());
        assert_eq!((read.theirs.as_str(), read.kind()), ("theirs", Some(NoteKind::Held)));
        assert_eq!(read.to_string(), written.to_string());
    }
}
