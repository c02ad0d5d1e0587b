"""What a recipe says of whole data sets: which supervise masks only, and which are of children."""

from dataclasses import replace

from pneumokit.datasets.cases import AGE_GROUP, NO_LABEL, Case, Collection
from pneumokit.errors import UsageError, suggestion
from pneumokit.progress import log
from pneumokit.training.recipe import Recipe
from pneumokit.training.recipe_files import read_settings


def with_roles(collection: Collection, recipe: Recipe) -> Collection:
    """The labelled cases, then those that have only masks. The latter get no pseudo-labels."""
    known = {case.data_set for case in (*collection.cases, *collection.unlabelled)}
    for key, names in (("masks_only", recipe.masks_only), ("children", recipe.children)):
        for name in sorted(set(names) - known):
            fault = f"{key} names {name!r}, which is no data set."
            if name not in read_settings("bundled")[key]:  # That recipe also runs on other data.
                raise UsageError(f"{fault} {suggestion(name, known)}")
            log.info("%s It is passed over.", fault)

    def with_age_group(case: Case) -> Case:
        if known.isdisjoint(recipe.children) or case.is_child is not None:
            return case
        group = "child" if case.data_set in recipe.children else "adult"
        return replace(case, columns={**case.columns, AGE_GROUP: group})

    labelled = [case for case in collection.cases if case.data_set not in recipe.masks_only]
    others = [case for case in collection.cases if case.data_set in recipe.masks_only]
    masked = [
        replace(case, label="", written_label="", boxes=())
        for case in (*others, *collection.unlabelled)
        if case.masks and recipe.mask_weight
    ]
    pool = [case for case in collection.unlabelled if not (case.masks and recipe.mask_weight)]
    skipped = [one for one in collection.skipped if pool or one.reason != NO_LABEL]
    return Collection(list(map(with_age_group, labelled + masked)), skipped, pool)
