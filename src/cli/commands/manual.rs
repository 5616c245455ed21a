//! Shell completions and the man page, both made from the arguments' definitions.

use clap::CommandFactory;
use clap_mangen::Man;

use crate::cli::args::Args;

pub fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "quorate", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// One page, with a section for each command. Writing to memory can't fail.
pub fn man_page() -> String {
    let mut page = Vec::new();
    let root = Args::command().disable_help_subcommand(true);
    let man = Man::new(root.clone());
    let sections =
        [Man::render_title, Man::render_name_section, Man::render_synopsis_section, Man::render_options_section];
    for render in sections.into_iter().chain([Man::render_extra_section as _]) {
        let _ = render(&man, &mut page);
    }
    for command in root.get_subcommands() {
        page.extend(format!(".SH \"QUORATE {}\"\n", command.get_name().to_uppercase()).bytes());
        let man = Man::new(command.clone().bin_name(format!("quorate {}", command.get_name())));
        let mut part = Vec::new();
        for render in [
            Man::render_description_section,
            Man::render_synopsis_section,
            Man::render_options_section,
            Man::render_extra_section,
        ] {
            let _ = render(&man, &mut part);
        }
        page.extend(String::from_utf8_lossy(&part).replace("\n.SH ", "\n.SS ").bytes());
    }
    String::from_utf8_lossy(&page).replace("\n.SH EXTRA\n", "\n.SH NOTES\n").replace("\n.SS EXTRA\n", "\n.PP\n")
}
