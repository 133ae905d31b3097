//! The page's files, which are built in.

pub const PAGE: &str = include_str!("../page/index.html");
pub const STYLE: &str = include_str!("../page/style.css");

macro_rules! modules {
    ($($name:literal),*) => {
        [$((concat!($name, ".js"), include_str!(concat!("../page/", $name, ".js")))),*]
    };
}

/// By name.
pub const MODULES: &[(&str, &str)] = &modules!(
    "bars", "details", "dom", "embedded", "flame", "format", "layout", "list", "main", "paint",
    "palette", "pane", "rebuild", "source", "state", "table", "timeline"
);

/// The type and the text of the one at `path`.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    match path {
        "" => Some(("text/html", PAGE)),
        "style.css" => Some(("text/css", STYLE)),
        _ => MODULES
            .iter()
            .find(|(name, _)| *name == path)
            .map(|(_, text)| ("text/javascript", *text)),
    }
}
