//! The verdict on one step.

use std::fmt::Display;

use anyhow::Result;
use serde::Serialize;

use crate::terminal::{self, GREEN, Output, RED, printable};

#[derive(Serialize)]
pub(super) struct Step {
    step: &'static str,
    subject: String,
    ok: bool,
    detail: String,
    /// What to change, if the step has failed.
    advice: Option<String>,
}

impl Step {
    pub(super) fn passed(step: &'static str, subject: impl Display, detail: impl Display) -> Self {
        let (subject, detail) = (subject.to_string(), detail.to_string());
        Self { step, subject, ok: true, detail, advice: None }
    }

    pub(super) fn failed(
        step: &'static str,
        subject: impl Display,
        problem: impl Display,
        advice: &str,
    ) -> Self {
        Self { ok: false, advice: Some(advice.to_owned()), ..Self::passed(step, subject, problem) }
    }

    pub(super) fn is_ok(&self) -> bool {
        self.ok
    }

    /// The same failure at an address that the user did not choose, and so cannot correct.
    pub(super) fn of_advertised_broker(self, subject: String) -> Self {
        let advice = match self.step {
            "name" | "connection" => Some(
                "the cluster tells clients to use this address; make it reachable from here, or \
                 correct that broker's `advertised.listeners`"
                    .to_owned(),
            ),
            _ => self.advice,
        };
        let detail = format!("{}: {}", self.step, self.detail);
        Self { step: "broker", subject, ok: self.ok, detail, advice }
    }

    pub(super) fn print(self, output: Output) -> Result<()> {
        if !output.is_text() {
            return Output::json(&[self]).map(drop);
        }
        let (style, verdict) = if self.ok { (GREEN, "ok") } else { (RED, "FAILED") };
        let gap = if self.subject.is_empty() { "" } else { ": " };
        let what = printable(format_args!("{}{gap}{}", self.subject, self.detail));
        let mut text = format!("{style}{verdict:6}{style:#}  {:10}  {what}\n", self.step);
        if let Some(advice) = self.advice {
            text += &format!("{:20}to fix it: {advice}\n", "");
        }
        terminal::print(&text).map(drop)
    }
}
