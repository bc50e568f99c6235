//! Questions and statements for the primary controller's MariaDB, which knows root by its socket.

use anyhow::Result;

use crate::servers::layout::DATABASE;
use azbatch_node::host::tool::Tool;

/// Our own table, with the roster. It is among Slurm's, so that it is saved and restored with them.
pub const ROSTER_TABLE: &str = "azbatch_users";

/// Gives a line for each row, with tabs between the columns.
pub fn sql(statements: &str) -> Result<String> {
    Tool::new("mariadb").args(["--batch", "--skip-column-names"]).input(statements).run()
}

pub fn tables() -> Result<Vec<String>> {
    let names =
        sql(&format!("SELECT table_name FROM information_schema.tables WHERE table_schema = '{DATABASE}';"))?;
    Ok(names.lines().map(str::to_owned).collect())
}

/// Whether it has a job, an account or a user, or anything else that slurmdbd does not put there by itself.
pub fn holds_records() -> Result<bool> {
    for table in tables()? {
        let condition = match table.as_str() {
            "acct_table" | "user_table" => "name <> 'root'",
            "qos_table" => "name <> 'normal'",
            name if name.ends_with("_job_table") => "TRUE",
            _ => continue,
        };
        let table = table.replace('`', "``");
        if !sql(&format!("SELECT 1 FROM {DATABASE}.`{table}` WHERE {condition} LIMIT 1;"))?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
