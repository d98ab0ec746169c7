"""A DICOM object's frames as stored values, in every transfer syntax that we read."""

import io
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from meaformer.lib.core.errors import InputError
from meaformer.lib.io.dicom_files import BIG_ENDIAN, DEFLATED, EXPLICIT, IMPLICIT, Instance
from meaformer.lib.io.limits import check_frames, damaged, refusing_damage

_WRONG_SIZE = ": its pixels are not the size that it states"
_ENDS_EARLY = ": it ends before its last pixel"
_NATIVE = (IMPLICIT, EXPLICIT, BIG_ENDIAN, DEFLATED)
_CODECS = {
    f"{IMPLICIT}.{ending}": codec
    for codec, endings in {
        "jpeg8": "4.50 4.51 4.53 4.55 4.57 4.70",
        "jpegls": "4.80 4.81",
        "jpeg2k": "4.90 4.91 4.201 4.202 4.203",
        "dicomrle": "5",
    }.items()
    for ending in endings.split()
}


def stored_frames(instance: Instance) -> Iterator[NDArray[Any]]:
    """Each frame as `[row, column]`, one in memory at a time."""
    if instance.syntax not in _NATIVE and instance.syntax not in _CODECS:
        raise InputError(
            f"{instance.name} is compressed with transfer syntax {instance.syntax[:64]}, which "
            "cannot be read. Export it uncompressed."
        )
    with refusing_damage(instance.name), _pixel_data(instance) as stream:
        tags = instance.tags
        count, shape = int(tags.get("NumberOfFrames") or 1), (tags.get("Rows"), tags.get("Columns"))
        check_frames(instance.name, count, shape)
        bits = tags.get("BitsAllocated")
        spare = bits - (tags.get("BitsStored") or bits)
        if bits == 1:
            frames = _bit_frames(stream, count, shape)
        elif instance.syntax in _NATIVE:
            dtype = np.dtype(f"{'>' if instance.syntax == BIG_ENDIAN else '<'}u{bits // 8}")
            size = shape[0] * shape[1] * dtype.itemsize
            if not 0 <= _stated_bytes(instance, stream) - count * size < max(2, size // shape[0]):
                raise damaged(instance.name, _WRONG_SIZE)
            frames = (np.frombuffer(stream.read(size), dtype) for _ in range(count))
        else:
            frames = _decoded_frames(instance, stream, count, shape)
        for _ in range(count):
            frame = next(frames)
            if frame.size != shape[0] * shape[1]:
                raise damaged(instance.name, _ENDS_EARLY)
            frame = frame.reshape(shape)
            yield frame if bits == 1 else _without_spare_bits(frame, tags, spare)


def _pixel_data(instance: Instance) -> BinaryIO:
    if instance.path is None or instance.pixels_at is None:
        return io.BytesIO(instance.tags.PixelData)
    file = instance.path.open("rb")
    file.seek(instance.pixels_at)
    return file


def _stated_bytes(instance: Instance, stream: BinaryIO) -> int:
    """The length of uncompressed pixel data, which a file gives just before it."""
    if instance.pixels_at is None:
        return len(instance.tags.PixelData)
    stream.seek(-4, io.SEEK_CUR)
    return int.from_bytes(stream.read(4), "big" if instance.syntax == BIG_ENDIAN else "little")


def _bit_frames(stream: BinaryIO, count: int, shape: tuple[int, int]) -> Iterator[NDArray[Any]]:
    """One-bit frames follow each other with no padding, so they can start inside a byte."""
    origin, size = stream.tell(), shape[0] * shape[1]
    for frame in range(count):
        start, spare = divmod(frame * size, 8)
        stream.seek(origin + start)
        packed = np.frombuffer(stream.read((spare + size + 7) // 8), np.uint8)
        yield np.unpackbits(packed, bitorder="little")[spare : spare + size]


def _decoded_frames(
    instance: Instance, stream: BinaryIO, count: int, shape: tuple[int, int]
) -> Iterator[NDArray[Any]]:
    import imagecodecs
    from pydicom.encaps import generate_frames

    codec, width = _CODECS[instance.syntax], instance.tags.get("BitsAllocated") // 8
    decode = getattr(imagecodecs, f"{codec}_decode")
    for data in generate_frames(stream, number_of_frames=count):
        # Decoding into this refuses a stream that claims more pixels than its header.
        out = bytearray(shape[0] * shape[1] * width)
        if codec == "dicomrle":
            yield np.frombuffer(decode(data, f"<u{width}", out=out), f"<u{width}")
            continue
        # JPEG decoders paint a missing end grey, and JPEG 2000's allocates before it checks.
        if b"\xff\xd9" not in data.rstrip(b"\0")[-16:]:
            raise damaged(instance.name, _ENDS_EARLY)
        spare = _jpeg2k_spare_bits(instance, data, shape) if codec == "jpeg2k" else 0
        frame = decode(data, out=out)
        if frame.shape != shape:
            raise damaged(instance.name, _WRONG_SIZE)
        yield _without_spare_bits(frame, instance.tags, spare) if spare else frame


def _jpeg2k_spare_bits(instance: Instance, data: bytes, shape: tuple[int, int]) -> int:
    """Where the stream has the wrong sign, the bits above its own precision mean nothing."""
    right, bottom, left, top, *_, parts, depth = struct.unpack_from(
        ">8IHB", data, data.index(b"\xff\x4f\xff\x51") + 8
    )
    if (bottom - top, right - left, parts) != (*shape, 1):
        raise damaged(instance.name, _WRONG_SIZE)
    is_signed, precision = depth >> 7, (depth & 0x7F) + 1
    is_right = is_signed == (instance.tags.get("PixelRepresentation") or 0)
    return 0 if is_right else instance.tags.get("BitsAllocated") - precision


def _without_spare_bits(frame: NDArray[Any], tags: Any, spare: int) -> NDArray[Any]:
    """The stored bits alone, with their sign. The spare ones can hold overlays."""
    kind = "i" if tags.get("PixelRepresentation") else "u"
    dtype = np.dtype(f"{kind}{tags.get('BitsAllocated') // 8}")
    frame = frame.view(dtype) if frame.dtype == f"=u{dtype.itemsize}" else frame.astype(dtype)
    return (frame << spare) >> spare if spare > 0 else frame
