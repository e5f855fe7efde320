//! Structured control flow around steps of any kind.

/// A position in a table of buffers: the plan's, or a kernel's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub u32);

impl BufferId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Flow<T> {
    Do(T),
    /// Runs the first list, then the second and both again while the `bool` in the buffer holds.
    While(BufferId, [Vec<Flow<T>>; 2]),
    /// Runs the list that the `i32` in the buffer numbers, or the last.
    Case(BufferId, Vec<Vec<Flow<T>>>),
}

/// A step that reads or writes buffers.
pub trait Touches {
    fn buffers(&self) -> &[BufferId];
}

impl<T> Flow<T> {
    pub fn lists(&self) -> &[Vec<Self>] {
        match self {
            Self::Do(_) => &[],
            Self::While(_, lists) => lists,
            Self::Case(_, lists) => lists,
        }
    }

    /// The buffer that decides which way control goes.
    pub fn selector(&self) -> Option<BufferId> {
        match self {
            Self::Do(_) => None,
            Self::While(buffer, _) | Self::Case(buffer, _) => Some(*buffer),
        }
    }

    /// Visits this and everything within, in program order.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        self.lists().iter().flatten().for_each(|inner| inner.visit(visitor));
    }

    pub fn for_each_step<'a>(&'a self, mut visitor: impl FnMut(&'a T)) {
        self.visit(&mut |flow| {
            if let Self::Do(step) = flow {
                visitor(step);
            }
        });
    }

    pub fn for_each_buffer(&self, mut visitor: impl FnMut(BufferId))
    where
        T: Touches,
    {
        self.visit(&mut |flow| match flow {
            Self::Do(step) => step.buffers().iter().copied().for_each(&mut visitor),
            Self::While(buffer, _) | Self::Case(buffer, _) => visitor(*buffer),
        });
    }

    /// Converts each list of a loop or a branch.
    pub fn map_lists<U>(self, convert: impl FnMut(Vec<Self>) -> Vec<Flow<U>>) -> Mapped<T, U> {
        match self {
            Self::Do(step) => Mapped::Step(step),
            Self::While(buffer, lists) => Mapped::Control(Flow::While(buffer, lists.map(convert))),
            Self::Case(buffer, lists) => Mapped::Control(Flow::Case(buffer, lists.into_iter().map(convert).collect())),
        }
    }

    /// The same control flow around other steps, and with other numbers for its selectors.
    pub fn map<U>(self, rename: &impl Fn(BufferId) -> BufferId, convert: &mut impl FnMut(T) -> U) -> Flow<U> {
        match self.map_lists(|list| list.into_iter().map(|flow| flow.map(rename, convert)).collect()) {
            Mapped::Step(step) => Flow::Do(convert(step)),
            Mapped::Control(control) => control.map_selector(rename),
        }
    }

    pub fn map_selector(self, rename: impl Fn(BufferId) -> BufferId) -> Self {
        match self {
            Self::Do(_) => self,
            Self::While(buffer, lists) => Self::While(rename(buffer), lists),
            Self::Case(buffer, lists) => Self::Case(rename(buffer), lists),
        }
    }
}

/// What [`Flow::map_lists`] gives.
pub enum Mapped<T, U> {
    /// A step, which has no lists, as it was.
    Step(T),
    Control(Flow<U>),
}
