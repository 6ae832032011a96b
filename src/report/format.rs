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
    /// Annotations for GitHub and Gitea Actions
    Github,
}
