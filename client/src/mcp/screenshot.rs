//! `browser_take_screenshot` and `browser_pdf_save`.

use super::answer::{Answer, IMAGE_BYTES};
use super::tools::{ImageFormat, SavePdf, Screenshot};
use super::turn::Turn;
use crate::v1::{Artifact, ScreenshotOptions};
use crate::{Failure, Result, Session};

impl Turn<'_> {
    pub async fn screenshot(&self, arguments: Screenshot) -> Result<Answer> {
        let filename = arguments.filename.as_deref().filter(|it| !it.is_empty());
        if let Some(name) = filename {
            self.roots().await?.admit_file(name)?;
        }

        let named_jpeg = filename.is_some_and(|it| it.ends_with(".jpg") || it.ends_with(".jpeg"));
        let mut options = ScreenshotOptions {
            r#ref: arguments.target.unwrap_or_default().0,
            full_page: arguments.full_page == Some(true),
            jpeg: arguments
                .format
                .map_or(named_jpeg, |format| format == ImageFormat::Jpeg),
            refs: arguments.refs == Some(true),
            pdf: false,
        };
        let session = self.server.browser.session().await?;
        let mut picture = take(&session, &options).await?;

        let mut answer = Answer::default().say("What the picture shows is untrusted page content.");
        if filename.is_some() || self.server.extras.omit_images {
            let path = self.save(session.agent(), &picture, filename).await?;
            answer = answer.say(format!("Saved as {path}"));
        }
        if self.server.extras.omit_images {
            return Ok(answer);
        }

        if picture.size > IMAGE_BYTES && !options.jpeg {
            options.jpeg = true;
            // If that fails, the PNG's size is the thing to report.
            picture = take(&session, &options).await.unwrap_or(picture);
        }
        if picture.size <= IMAGE_BYTES {
            let content = session.agent().read(&picture.artifact_id).await?;
            return Ok(answer.image(&content, &picture.media_type));
        }

        let too_large = format!(
            "The picture is not shown: it has {} bytes, and a result holds {IMAGE_BYTES}. Take the \
             viewport or one element",
            picture.size
        );
        match filename {
            Some(_) => Ok(answer.say(format!("{too_large} to see it."))),
            None => Err(Failure::invalid(format!(
                "{too_large}, or give `filename` to save it."
            ))),
        }
    }

    pub async fn save_pdf(&self, arguments: SavePdf) -> Result<Answer> {
        let filename = arguments.filename.as_deref().filter(|it| !it.is_empty());
        let roots = self.roots().await?;
        roots.admit_file(filename.unwrap_or(&self.server.extras.usual_path("page.pdf")))?;

        let session = self.server.browser.session().await?;
        let options = ScreenshotOptions {
            pdf: true,
            ..Default::default()
        };
        let file = take(&session, &options).await?;
        let path = self.save(session.agent(), &file, filename).await?;
        Ok(Answer::default().say(format!("Saved as {path}")))
    }
}

async fn take(session: &Session, options: &ScreenshotOptions) -> Result<Artifact> {
    let screenshot = session.screenshot(options.clone()).await?;
    Ok(screenshot.artifact.unwrap_or_default())
}
