//! `warren check`.

use std::error::Error;
use std::io::{self, Write};
use std::path::Path;

use warren_store::Report;

use crate::footing::FolderError;

/// Damage to a whole disk would otherwise fill the screen.
const DAMAGE_LINES_MAX: usize = 100;

/// Fails if the folder is damaged and stays so.
pub(crate) fn run(path: &Path, repair: bool) -> Result<(), Box<dyn Error>> {
    let examine = if repair { warren_store::repair } else { warren_store::check };
    let report = examine(path).map_err(|cause| FolderError::new(path, cause))?;
    print(&report, &mut io::stdout().lock())?;
    match report.damage.into_iter().next() {
        Some(damage) if !repair => Err(FolderError::new(path, damage.into()).into()),
        Some(_) => Ok(writeln!(io::stdout(), "The folder is repaired.")?),
        None => Ok(writeln!(io::stdout(), "The folder is whole.")?),
    }
}

fn print(report: &Report, out: &mut impl Write) -> io::Result<()> {
    let Report { damage, losses, torn_bytes, queues, messages, set_aside } = report;
    damage.iter().take(DAMAGE_LINES_MAX).try_for_each(|it| writeln!(out, "Damage: {it}"))?;
    if damage.len() > DAMAGE_LINES_MAX {
        writeln!(out, "Damage: {} more places", damage.len() - DAMAGE_LINES_MAX)?;
    }
    losses.iter().try_for_each(|loss| writeln!(out, "Lost: {loss}"))?;
    set_aside.iter().try_for_each(|name| writeln!(out, "Set aside: {name}"))?;
    if *torn_bytes > 0 {
        writeln!(out, "Torn tail: {torn_bytes} bytes that were never acknowledged")?;
    }
    writeln!(out, "Queues: {queues}\nMessages: {messages}")
}
