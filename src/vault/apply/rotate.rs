//! Issues the new credential of a rotation. Nobody watches a rotation, so it cannot wait for `state settle`
//! after a crash: it marks its request, and the next rotation finds what that has made.

use super::confirm::Earlier;
use super::deliver::{Delivered, deliver};
use super::saver::VaultSaver;
use crate::base::digest;
use crate::base::error::Result;
use crate::state::Session;
use crate::vault::issued::server::{Issuer, add_mark};
use crate::vault::server::request::ResourceRequest;
use crate::vault::stored::index::Entry;
use crate::vault::stored::issuance::Replaced;

/// Saves a mark for `request`, then sends it. The caller removes the mark when it records the reply.
pub async fn issue(
    saver: &VaultSaver,
    (name, entry): (&str, &Entry),
    request: &mut ResourceRequest<'_>,
    session: &Session<'_>,
) -> Result<Delivered> {
    let unanswered = saver.working.borrow_mut().issuance_mut(name).unanswered.clone();
    let mut lost = Vec::new();
    if let Some(mark) = unanswered {
        match (Issuer { client: request.client, entry }).find_marked(&mark).await? {
            Ok(found) => lost = found,
            Err(why) => request.note(&format!(
                "an earlier try got no reply, and may have issued one that nobody has, which cannot be revoked: {why}"
            )),
        }
    }
    let mark = digest::random_id()?;
    entry.kind().issues.inspect(|issued| add_mark(*issued, &mut request.body, &mark));
    saver.edit(|working| {
        let issue = working.issuance_mut(name);
        // After `state restore`, readers may have such a credential, so it too waits until they have a newer one.
        let unused = |handle| Replaced::new(handle, Some(0));
        issue.replaced.extend(lost.into_iter().map(unused));
        issue.unanswered = Some(mark);
    });
    let delivered = async {
        saver.save(session).await?;
        deliver(request, entry.method, &Earlier::default()).await
    };
    delivered.await.inspect_err(|_| {
        if !request.wrote.get() {
            saver.edit(|working| working.issuance_mut(name).unanswered = None);
        }
    })
}
