"""One model for all of a patient's visits, since a change of model can pass for growth."""

from meaformer.lib.store.reads import ConflictError, Read
from meaformer.server.site import Site


def check_one_model(site: Site, read: Read, refusal: type[Exception] = ConflictError) -> None:
    """Refuse a read with new outlines by another model than the patient's, or by two."""
    image = read.visit.image
    saved = site.store.latest(image)
    used, before = _models(read), set(_models(saved.read).values() if saved else ())
    models = {*used.values(), site.pinned_version(image, read.prior)} - {None}
    if len(models) > 1 and not set(used.values()) <= before:
        wanted = site.measurer(image, read.prior).version
        stale = ", ".join(name for name, model in used.items() if model != wanted)
        how = " with this baseline in its params" if not site.image(image).patient else ""
        raise refusal(
            f"This patient is measured by the model {wanted}, but another outlined {stale}. "
            f"Run the model again there{how if read.prior else ''}, then save."
        )


def _models(read: Read) -> dict[str, str]:
    return {x.description.name or x.id: model for x in read.measured if (model := read.model_of(x))}
