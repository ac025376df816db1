//! The tools that a server offers only when it is asked to.

/// Groups of tools, named as in Playwright MCP's `--caps`. None is on by default.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Capabilities {
    /// Click, move, drag and scroll by coordinates.
    pub vision: bool,
    /// Save a page as a PDF.
    pub pdf: bool,
}

impl Capabilities {
    /// The capability that a tool needs, if it is off.
    pub(super) fn lacking_for(self, tool: &str) -> Option<&'static str> {
        match tool {
            "browser_pdf_save" if !self.pdf => Some("pdf"),
            _ if tool.starts_with("browser_mouse_") && !self.vision => Some("vision"),
            _ => None,
        }
    }
}
