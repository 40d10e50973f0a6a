/// A part that has both settings and state, which keyed policies copy and a reload keeps.
pub(crate) trait Part: Clone {
    /// The same settings, with new state.
    fn fresh(&self) -> Self;

    /// Takes the settings of `other`, and keeps its own state.
    fn take_settings(&self, other: &Self);

    /// Whether the two share their state.
    fn is(&self, other: &Self) -> bool;

    /// The part that follows `old` when a policy takes the settings of `template`.
    fn succeeding(old: Option<&Self>, template: Option<&Self>) -> Option<Self> {
        let (template, Some(old)) = (template?, old) else { return template.map(Self::fresh) };
        old.take_settings(template);
        Some(old.clone())
    }
}
