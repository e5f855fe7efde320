//! The one tensor type: a shape over shared bytes.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bytemuck::Pod;

use crate::host::Host;
use crate::{Element, ElementType, Result, Shape, ensure};

/// Whatever owns a tensor's bytes: a vector, a device allocation, part of a mapped file.
///
/// Every call must give the same bytes. They need not be aligned.
pub trait Storage: Send + Sync + 'static {
    /// The elements, in row-major order.
    fn bytes(&self) -> &[u8];

    /// `None` for read-only memory.
    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        None
    }

    /// Itself, for storage that its maker has to recognise again.
    #[doc(hidden)]
    fn as_any(&self) -> Option<&dyn Any> {
        None
    }
}

impl<T: Pod + Send + Sync> Storage for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Some(bytemuck::cast_slice_mut(self))
    }
}

/// A dense, row-major array. Clones share their bytes; equality and hashing are bit for bit.
///
/// It also carries what is no number: [strings](Self::strings), [sequences](Self::items) and [maps](Self::entries).
#[derive(Clone)]
pub struct Tensor {
    shape: Shape,
    storage: Arc<dyn Storage>,
}

impl Tensor {
    /// A tensor over `storage`, which must have exactly the shape's bytes.
    pub fn new(shape: Shape, storage: impl Storage) -> Result<Self> {
        shape.check_limits()?;
        let found = storage.bytes().len();
        ensure!(found == shape.bytes(), "expected {} bytes for {shape}, found {found}", shape.bytes());
        Ok(Self { shape, storage: Arc::new(storage) })
    }

    /// As [`new`](Self::new), for storage that makes its bytes only when they are asked for.
    #[doc(hidden)]
    pub fn deferred(shape: Shape, storage: impl Storage) -> Self {
        Self { shape, storage: Arc::new(storage) }
    }

    #[doc(hidden)]
    pub fn storage_as<T: Storage>(&self) -> Option<&T> {
        self.storage.as_any()?.downcast_ref()
    }

    /// Takes `values` in row-major order, without copying them.
    pub fn from_vec<T: Element>(dims: &[usize], values: Vec<T>) -> Result<Self> {
        Self::new(Shape::new(T::TYPE, dims), values)
    }

    /// As [`from_vec`](Self::from_vec), for booleans.
    pub fn from_bools(dims: &[usize], values: impl IntoIterator<Item = bool>) -> Result<Self> {
        Self::new(Shape::new(ElementType::Bool, dims), values.into_iter().map(u8::from).collect::<Vec<_>>())
    }

    /// One value, with no dimensions.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { shape: Shape::scalar(T::TYPE), storage: Arc::new(vec![value]) }
    }

    /// A tensor of one dimension.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self { shape: Shape::new(T::TYPE, &[values.len()]), storage: Arc::new(values) }
    }

    /// Its element type and sizes.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The type of its elements.
    pub fn element(&self) -> ElementType {
        self.shape.element
    }

    /// The size of each dimension.
    pub fn dims(&self) -> &[usize] {
        &self.shape.dims
    }

    /// The elements, in row-major order.
    pub fn bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// The bytes, if they are writable and no other tensor shares them.
    pub fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        Arc::get_mut(&mut self.storage)?.bytes_mut()
    }

    /// The elements, which must be of type `T`.
    pub fn values<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        ensure!(self.element() == T::TYPE, "expected elements of type {}, found {}", T::TYPE, self.shape);
        Ok(self.view())
    }

    /// The bytes as values of `T`, whatever the element type. Copies only if they are misaligned.
    #[doc(hidden)]
    pub fn view<T: Pod>(&self) -> Cow<'_, [T]> {
        match bytemuck::try_cast_slice(self.bytes()) {
            Ok(values) => Cow::Borrowed(values),
            Err(_) => self.bytes().chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect(),
        }
    }

    /// The same bytes under another shape of the same size.
    pub fn reinterpret(&self, shape: Shape) -> Result<Self> {
        if self.element() == ElementType::String && shape.element == ElementType::String {
            shape.check_size()?;
            ensure!(shape.count() == self.shape.count(), "cannot view {} as {shape}", self.shape);
        } else {
            self.shape.check_limits().and(shape.check_limits())?;
            ensure!(shape.bytes() == self.shape.bytes(), "cannot view {} as {shape}", self.shape);
        }
        Ok(Self { shape, storage: self.storage.clone() })
    }

    /// The same elements under other sizes.
    pub fn reshape(&self, dims: &[usize]) -> Result<Self> {
        self.reinterpret(self.shape.with_dims(dims))
    }

    /// Whether no bit is set. That rules out -0.0, and in f8e8m0fnu it is not the number zero.
    pub(crate) fn has_only_zero_bits(&self) -> bool {
        self.bytes().iter().all(|&byte| byte == 0)
    }

    /// Whether there are elements, and all have the same bits.
    #[doc(hidden)]
    pub fn is_splat(&self) -> bool {
        let (bytes, size) = (self.bytes(), self.element().bytes());
        !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        let is_same = || match self.element().is_host() {
            true => self.storage_as::<Host>() == other.storage_as(),
            false => self.bytes() == other.bytes(),
        };
        self.shape == other.shape && (Arc::ptr_eq(&self.storage, &other.storage) || is_same())
    }
}

impl Eq for Tensor {}

impl Hash for Tensor {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape.hash(state);
        state.write(self.bytes());
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", self.shape)
    }
}
