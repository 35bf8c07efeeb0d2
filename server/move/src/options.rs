//! The command line. It takes no password, since any user of the machine can read it.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser, Subcommand};

use crate::client::{Address, Endpoint};

/// Moves a running cluster's data to another, and compares two. Either may be Tessera, Redis or Valkey.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    #[command(subcommand)]
    pub(crate) task: Task,
}

#[derive(Subcommand)]
pub(crate) enum Task {
    /// List what cannot be moved, and change nothing
    Check {
        /// Allow the target to have data
        #[arg(long)]
        replace: bool,
        #[command(flatten)]
        ends: Ends,
    },
    /// Copy the source to the target, and keep the copy current until the cutover
    Follow {
        /// Delete the keys, functions and search indexes that the target has
        #[arg(long)]
        replace: bool,
        /// How often to tell the progress
        #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration)]
        interval: Duration,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        ends: Ends,
    },
    /// Close the source to writes, wait until the target has them all, and end `follow`
    Cutover {
        /// Give up after this time, and leave the source open
        #[arg(long, value_name = "TIME", default_value = "30s", value_parser = duration)]
        timeout: Duration,
        #[command(flatten)]
        place: Place,
    },
    /// Compare two servers or clusters key by key
    Compare {
        /// How long to look again at a key that differs
        #[arg(long, value_name = "TIME", default_value = "3s", value_parser = duration)]
        patience: Duration,
        /// Stop after this many differences
        #[arg(long, value_name = "COUNT", default_value_t = 1000)]
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        limit: u64,
        #[command(flatten)]
        ends: Ends,
    },
    /// Let a source that a cutover has closed take writes again
    Reopen {
        #[command(flatten)]
        from: Source,
    },
}

fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(duration.as_secs() <= 86_400, "the most is a day");
    Ok(duration)
}

#[derive(Args)]
pub(crate) struct Place {
    /// The directory for the socket on which `follow` listens, and for its temporary files
    #[arg(long, value_name = "PATH", default_value = ".")]
    dir: PathBuf,
}

impl Place {
    pub(crate) fn enter(&self) -> Result<()> {
        env::set_current_dir(&self.dir).with_context(|| format!("--dir {:?}", self.dir))
    }
}

#[derive(Args)]
pub(crate) struct Ends {
    #[command(flatten)]
    from: Source,
    #[command(flatten)]
    to: Target,
}

impl Ends {
    pub(crate) fn open(&self, client_name: &str) -> Result<(Endpoint, Endpoint)> {
        Ok((self.from.open(client_name)?, self.to.open(client_name)?))
    }
}

macro_rules! end {
    ($name:ident, $heading:literal, $flag:literal, $role:literal, $variable:literal) => {
        #[derive(Args)]
        #[command(next_help_heading = $heading)]
        pub(crate) struct $name {
            /// Any of its nodes
            #[arg(id = $flag, long, value_name = "HOST:PORT")]
            address: String,
            /// The user to log in as
            #[arg(id = concat!($flag, "-user"), long, value_name = "NAME")]
            user: Option<String>,
            #[arg(id = concat!($flag, "-password-file"), long, value_name = "PATH")]
            #[arg(help = concat!("A file with the password. Without it, $", $variable, " is used"))]
            password_file: Option<PathBuf>,
            /// Use TLS, and trust these authorities
            #[arg(id = concat!($flag, "-cacert"), long, value_name = "PATH")]
            cacert: Option<PathBuf>,
            /// The certificate to show
            #[arg(id = concat!($flag, "-cert"), long, value_name = "PATH")]
            #[arg(requires = concat!($flag, "-cacert"), requires = concat!($flag, "-key"))]
            cert: Option<PathBuf>,
            /// That certificate's key
            #[arg(id = concat!($flag, "-key"), long, value_name = "PATH")]
            #[arg(requires = concat!($flag, "-cert"))]
            key: Option<PathBuf>,
        }

        impl $name {
            pub(crate) fn open(&self, client_name: &str) -> Result<Endpoint> {
                let password = password(self.password_file.as_deref(), $variable)
                    .context(concat!("--", $flag, "-password-file"))?;
                ensure!(
                    password.is_some() || self.user.is_none(),
                    concat!(
                        "--",
                        $flag,
                        "-user needs --",
                        $flag,
                        "-password-file or $",
                        $variable
                    )
                );
                let identity = named(concat!("--", $flag, "-cert"), &self.cert)
                    .zip(named(concat!("--", $flag, "-key"), &self.key));
                let tls = named(concat!("--", $flag, "-cacert"), &self.cacert)
                    .map(|authorities| tessera_server::client_tls(authorities, identity));
                Ok(Endpoint {
                    role: $role,
                    // The text is not repeated, since it may be a URL with a password.
                    seed: Address::parse(&self.address).context(concat!(
                        "--",
                        $flag,
                        " takes HOST:PORT, and --help lists the options for passwords and TLS"
                    ))?,
                    user: self.user.clone(),
                    password,
                    tls: tls
                        .transpose()
                        .map_err(|error| anyhow!(error))?
                        .map(Arc::new),
                    client_name: client_name.into(),
                })
            }
        }
    };
}

end!(Source, "Source", "from", "source", "TESSERA_FROM_PASSWORD");
end!(Target, "Target", "to", "target", "TESSERA_TO_PASSWORD");

fn named<'a>(flag: &'static str, path: &'a Option<PathBuf>) -> Option<(&'static str, &'a [u8])> {
    Some((flag, path.as_ref()?.as_os_str().as_bytes()))
}

fn password(file: Option<&Path>, variable: &str) -> Result<Option<Vec<u8>>> {
    let Some(file) = file else {
        let given = env::var_os(variable).filter(|text| !text.is_empty());
        return Ok(given.map(OsStringExt::into_vec));
    };
    let text = fs::read(file)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let mut lines =
        (text.split(|byte| b"\r\n".contains(byte))).filter(|line| !line.trim_ascii().is_empty());
    let password = lines.next().filter(|_| lines.next().is_none());
    Ok(Some(password.context("it must have one line")?.into()))
}
