//! The forms that a report can take.

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
    Yaml,
    #[value(alias = "md")]
    Markdown,
    Html,
    Junit,
    /// iCalendar
    Ics,
    /// Annotations for GitHub and Gitea Actions
    Github,
}

impl Format {
    /// As a request names it: text, which an empty name means too, or one of `others`.
    pub fn named(name: &str, others: &[Self]) -> Result<Self, &'static str> {
        let format = if name.is_empty() { Some(Self::Text) } else { clap::ValueEnum::from_str(name, false).ok() };
        format.filter(|format| *format == Self::Text || others.contains(format)).ok_or("this report has no such format")
    }
}
