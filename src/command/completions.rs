//! `luffer completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use luffer::Result;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(luffer completions bash)
  luffer completions zsh > ~/.zfunc/_luffer
  luffer completions fish > ~/.config/fish/completions/luffer.fish")]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut crate::command::Command::command(), "luffer", &mut script);
        say!("{}", String::from_utf8_lossy(&script).trim_end())
    }
}
