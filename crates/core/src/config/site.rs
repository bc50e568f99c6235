//! The site's own lines: which of Slurm's files each belongs in, and what they declare.

/// `[slurm] lines`, by the file that they go to.
#[derive(Clone, Debug, Default)]
pub struct SiteLines {
    pub slurm_conf: Vec<String>,
    pub gres_conf: Vec<String>,
    pub topology_conf: Vec<String>,
}

impl SiteLines {
    /// An item may hold several lines, so that a block can be pasted in as one string.
    pub(super) fn sort(items: &[String]) -> Result<SiteLines, String> {
        let mut site = SiteLines::default();
        for item in items {
            let item = item.replace("\r\n", "\n").replace("\\\n", "");
            if item.trim_end().ends_with('\\') || item.chars().any(|c| c.is_control() && !"\t\n".contains(c))
            {
                return Err("a line ends in a backslash or holds a control character; remove it".to_owned());
            }
            for line in item.lines().map(str::trim).filter(|line| !line.is_empty()) {
                let has = |key| value_of(line, key).is_some();
                let file = if has("SwitchName") {
                    &mut site.topology_conf
                } else if has("Name") || has("AutoDetect") {
                    &mut site.gres_conf
                } else {
                    &mut site.slurm_conf
                };
                file.push(line.to_owned());
            }
        }
        Ok(site)
    }

    /// Each line of slurm.conf that declares a `key`, such as NodeName, with the name that it declares.
    pub(crate) fn declaring(&self, key: &'static str) -> impl Iterator<Item = (&str, &str)> {
        let lines =
            self.slurm_conf.iter().filter_map(move |line| Some((value_of(line, key)?, line.as_str())));
        lines.filter(|(name, _)| !name.eq_ignore_ascii_case("DEFAULT"))
    }

    pub(crate) fn has_node_set(&self, name: &str) -> bool {
        self.declaring("NodeSet").any(|(set, _)| set == name)
    }

    /// Whether a line includes another file, which may declare anything.
    pub(crate) fn includes_more(&self) -> bool {
        let first_words = self.slurm_conf.iter().filter_map(|line| line.split_whitespace().next());
        first_words.into_iter().any(|word| word.eq_ignore_ascii_case("include"))
    }
}

/// The value of `key` on one line of a Slurm file, which may have spaces around `=`.
pub(crate) fn value_of<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let line = line.split('#').next()?;
    line.match_indices('=').find_map(|(at, _)| {
        let before = line[..at].trim_end();
        let (earlier, name) = before.split_at_checked(before.len().checked_sub(key.len())?)?;
        let is_it =
            name.eq_ignore_ascii_case(key) && earlier.chars().next_back().is_none_or(char::is_whitespace);
        is_it.then(|| line[at + 1..].split_whitespace().next().unwrap_or_default().trim_matches('"'))
    })
}
