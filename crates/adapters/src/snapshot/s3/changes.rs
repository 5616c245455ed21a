//! The files of recorded changes in a bucket.

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use quorate_core::model::{ClusterId, Diagnostic};

use super::{Failure, S3Store, found};
use crate::snapshot::changes::FileName;

/// A larger file may take as long as a snapshot may. A smaller one is soon given up, so that it can be sent again.
const SMALL: usize = 1 << 20;

impl S3Store {
    pub async fn list_changes(&self, cluster: ClusterId) -> Result<Vec<FileName>, Diagnostic> {
        let folder = self.object_key(&format!("{}/", FileName::folder(cluster)));
        let objects = self.call(self.client.list(&folder)).await?;
        Ok(objects.iter().filter_map(|object| FileName::parse(cluster, object.key.strip_prefix(&folder)?)).collect())
    }

    pub async fn put_changes(&self, name: &FileName, bytes: Vec<u8>) -> Result<(), Diagnostic> {
        let (key, is_small) = (self.key(&name.path())?, bytes.len() <= SMALL);
        let putting = self.client.store.put(&key, bytes.into());
        if is_small { self.call(putting).await } else { putting.await.map_err(|error| self.failed(error)) }.map(drop)
    }

    pub async fn get_changes(&self, name: &FileName) -> Result<Vec<u8>, Diagnostic> {
        let object = self.call(self.client.get(&self.object_key(&name.path()))).await?;
        object.into_body().bytes().await.map(Vec::from).map_err(|error| self.failed(error))
    }

    pub async fn delete_changes(&self, names: &[FileName]) -> Result<(), Diagnostic> {
        let paths: Vec<_> = names.iter().map(FileName::path).collect();
        let deleting = stream::iter(paths).map(|path| async move {
            let key = self.key(&path)?;
            self.call(async { found(self.client.store.delete(&key).await.map_err(Failure::from)) }).await.map(drop)
        });
        deleting.buffer_unordered(8).try_collect().await
    }
}
