//! The three kinds of server that a cluster has besides its compute nodes.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    FileServer,
    Controller,
    Login,
}

impl Role {
    pub const ALL: [Role; 3] = [Role::FileServer, Role::Controller, Role::Login];

    /// Its table under `[deploy]`.
    pub fn table(self) -> &'static str {
        match self {
            Role::FileServer => "file_server",
            Role::Controller => "controllers",
            Role::Login => "logins",
        }
    }

    /// What stands for it in names.
    pub fn word(self) -> &'static str {
        match self {
            Role::FileServer => "fs",
            Role::Controller => "ctl",
            Role::Login => "login",
        }
    }
}
