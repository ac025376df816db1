//! What a server does only when it is asked to, named as in Playwright MCP's options.

use std::path::PathBuf;

/// By default, none of it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Extras {
    /// Offer tools that click, move, drag and scroll by coordinates.
    pub vision: bool,
    /// Offer a tool that saves a page as a PDF.
    pub pdf: bool,
    /// List the tool that runs script. It is the profile that lets it run.
    pub evaluate: bool,
    /// Takes the place of `downloads/`, and is one more root. It must exist.
    pub output_folder: Option<PathBuf>,
    /// Do not ask the client for its roots.
    pub ignore_roots: bool,
    /// With no roots named, do not fall back on the working folder.
    pub ignore_working_folder: bool,
    /// Save each screenshot, and put none in a result.
    pub omit_images: bool,
    /// Follows the refusal of an origin, where the profile is not in a file that a person can edit.
    pub origin_advice: Option<String>,
}

impl Extras {
    /// The capability that a tool needs, if it is off.
    pub(super) fn lacking_for(&self, tool: &str) -> Option<&'static str> {
        match tool {
            "browser_pdf_save" if !self.pdf => Some("pdf"),
            _ if tool.starts_with("browser_mouse_") && !self.vision => Some("vision"),
            _ => None,
        }
    }

    pub(super) fn lists(&self, tool: &str) -> bool {
        self.lacking_for(tool).is_none() && (self.evaluate || tool != "browser_evaluate")
    }

    /// Where a file goes for which the model has given no path.
    pub(super) fn usual_path(&self, name: &str) -> String {
        let folder = self
            .output_folder
            .as_deref()
            .unwrap_or("downloads".as_ref());
        folder.join(name).display().to_string()
    }
}
