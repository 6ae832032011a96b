//! RFC 7386 with list edits and `$replace`. The same rule joins layers and scopes.

use super::expr::{Expr, Form, Place};

pub fn merge(base: Option<&Expr>, top: &Expr, place: Place) -> Expr {
    let Some(base) = base else { return top.clone() };
    let overriding = |top: Expr| top.with_history(|history| history.overrode.push(base.node().clone()));
    match (base.form(), top.form()) {
        _ if top.is_sealed() => overriding(top.clone()),
        (_, Form::Removed { spent: true }) | (Form::Removed { .. }, Form::Removed { .. }) => base.clone(),
        (_, Form::Removed { .. }) => overriding(Expr::new(Form::Removed { spent: true }, top.node().clone())),
        // What an unspent null removed from a wider scope stays removed.
        (Form::Removed { spent }, _) => overriding(top.clone()).sealed(!spent || base.is_sealed()),
        (_, Form::ListEdit { base: own, append, remove }) => {
            let base = Some(own.as_ref().map_or_else(|| base.clone(), |own| merge(Some(base), own, place)));
            Expr::new(Form::ListEdit { base, append: append.clone(), remove: remove.clone() }, top.node().clone())
        }
        _ if place == Place::Whole => overriding(top.clone()),
        (Form::Map(inherited), Form::Map(entries)) => {
            let mut merged = inherited.clone();
            for (key, entry) in entries {
                merged.insert(key.clone(), merge(inherited.get(key), entry, place.child(key)));
            }
            let map = Expr::map(base.node(), merged).sealed(base.is_sealed());
            let (via, overrode) = (&top.node().history().via, &top.node().history().overrode);
            if via.is_empty() && overrode.is_empty() {
                return map;
            }
            map.with_history(|history| {
                history.via.extend_from_slice(via);
                history.overrode.extend_from_slice(overrode);
            })
        }
        _ if [base, top].iter().all(|side| side.may_be_map() || side.entries().is_some()) => {
            Expr::new(Form::Deferred { base: base.clone(), top: top.clone(), place }, top.node().clone())
                .sealed(base.is_sealed())
        }
        _ => overriding(top.clone()),
    }
}
