use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use parking_lot::Mutex;
use rusqlite::{Connection, params};

use crate::{Error, Record, Result};

/// The step from each format of the data folder to the next. SQLite's `user_version` is how many
/// have been applied. A released step never changes.
const MIGRATIONS: &[&str] = &["
    CREATE TABLE records (key TEXT PRIMARY KEY, value TEXT NOT NULL, blob TEXT) STRICT, WITHOUT ROWID;
    CREATE INDEX records_by_blob ON records (blob);
"];

pub struct Row {
    pub key: String,
    pub value: String,
    pub blob: Option<String>,
}

pub struct Records(Mutex<Connection>);

impl Records {
    pub fn open(path: &Path) -> Result<Self> {
        // SQLite gives its journal the database's permissions.
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
        let mut connection = Connection::open(path)?;
        let format: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let pending = MIGRATIONS.get(format as usize..).ok_or(Error::NewerFormat(format))?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;
        for (step, next_format) in pending.iter().zip(format + 1..) {
            let transaction = connection.transaction()?;
            transaction.execute_batch(step)?;
            transaction.pragma_update(None, "user_version", next_format)?;
            transaction.commit()?;
        }
        Ok(Self(Mutex::new(connection)))
    }

    pub fn list(&self, prefix: &str) -> Result<Vec<Row>> {
        let connection = self.0.lock();
        let mut query = connection.prepare_cached(
            "SELECT key, value, blob FROM records WHERE key >= ?1 AND key < ?1 || char(0x10ffff) ORDER BY key",
        )?;
        let rows = query.query_map([prefix], |row| {
            Ok(Row { key: row.get(0)?, value: row.get(1)?, blob: row.get(2)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    pub fn commit(&self, changes: &[(String, Option<Record>)]) -> Result<()> {
        let mut connection = self.0.lock();
        let transaction = connection.transaction()?;
        for (key, record) in changes {
            match record {
                Some(Record { value, blob }) => transaction.execute(
                    "INSERT OR REPLACE INTO records VALUES (?, ?, ?)",
                    params![key, value, blob.as_ref().map(|blob| blob.digest())],
                )?,
                None => transaction.execute("DELETE FROM records WHERE key = ?", [key])?,
            };
        }
        Ok(transaction.commit()?)
    }

    pub fn refer_to(&self, digest: &str) -> Result<bool> {
        Ok(self
            .0
            .lock()
            .prepare_cached("SELECT 1 FROM records WHERE blob = ?")?
            .exists([digest])?)
    }
}
