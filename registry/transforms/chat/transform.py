"""The `Transform` of a pipeline that asks a chat model. Workers compute its rows, in `workers.calls`."""

from dataclasses import replace

from msgspec import structs

from registry.db.database import Transaction
from registry.declarations.follow import Declaration
from registry.errors import Invalid, Location, Problem, RowmillError
from registry.planning.groupings import compile_selection
from registry.planning.keys import enrichment_key
from registry.planning.scope import Scope
from registry.plans.distill import STUDENT
from registry.plans.plan import Plan
from registry.plans.recipes import ChatRecipe, Output
from registry.providers import price_list
from registry.settings.model import Settings
from registry.spend.prices import require_price
from registry.state.pipelines import Pipeline
from registry.transforms.chat import preview
from registry.transforms.chat.calls import ChatCalls
from registry.transforms.chat.compiler import ChatCompiler
from registry.transforms.chat.estimates.estimator import ChatEstimator
from registry.transforms.chat.provider_limits import provider_problems, sketch
from registry.transforms.chat.requests import Requests
from registry.transforms.distillation import explanation, students
from registry.transforms.distillation.compiler import compile_distill
from registry.transforms.distillation.triage import StudentTriage
from registry.transforms.explanations import Derivation, WrittenRow
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.transform import PerRowTransform
from registry.transforms.per_row.triage import Triage
from registry.transforms.previews import TransformPreview
from registry.transforms.transform import CompiledRecipe


class ChatTransform(PerRowTransform):
    declared_as = "llm"
    recipe_type = ChatRecipe
    recipe: ChatRecipe

    @classmethod
    def compile(cls, scope: Scope, declaration: Declaration) -> CompiledRecipe:
        key, compiler = enrichment_key(scope, declaration), ChatCompiler(scope, declaration)
        recipe = compiler.compile(key, compile_selection(scope, declaration))
        return replace(compiler.compiled(recipe, key), distill=compile_distill(scope, declaration.transform, recipe))

    @classmethod
    def settings_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        problems = []
        transform = declaration.transform
        models: dict[Location, str] = {("model",): transform.model} if transform.model else {}
        models |= {("fallback", position): model for position, model in enumerate(transform.fallback)}
        for at, model in models.items():
            try:
                provider = settings.provider(model.partition("/")[0])
                if provider.prices_from:
                    price_list.seller_of(provider)
            except RowmillError as error:
                problems.append(Problem(("transform", *at), str(error)))
        members = declaration.trigger.members
        if members and members.limit > settings.max_group_members:
            message = f"is above the setting max_group_members, which is {settings.max_group_members}"
            problems.append(Problem(("trigger", "members", "limit"), message))
        return problems

    @classmethod
    def declared_provider_problems(cls, settings: Settings, declaration: Declaration) -> list[Problem]:
        return provider_problems(settings, declaration, [sketch(output) for output in declaration.transform.outputs])

    def provider_problems(self, settings: Settings, declaration: Declaration) -> list[Problem]:
        return provider_problems(settings, declaration, self.recipe.outputs)

    def require_price(self, settings: Settings) -> None:
        try:
            for plan in self.plan.for_each_model:
                require_price(settings, plan)
        except RowmillError as error:
            raise Invalid([Problem(("budget",), str(error))]) from None

    def settings_advice(self, settings: Settings) -> list[str]:
        return self._unset_variables(settings.provider(plan.question.provider) for plan in self.plan.for_each_model)

    def preview(self, tx: Transaction, settings: Settings) -> TransformPreview:
        return preview.preview(tx, settings, self.plan)

    def estimator(self, tx: Transaction, settings: Settings, pipeline: Pipeline, *, has_target: bool) -> ChatEstimator:
        return ChatEstimator(tx, settings, pipeline, has_target=has_target)

    def request_builder(self, settings: Settings) -> Requests:
        return Requests(self.recipe, settings.provider(self.recipe.provider))

    def call_format(self, settings: Settings) -> ChatCalls:
        return ChatCalls(settings, self.plan)

    def triage(
        self, settings: Settings, pipeline: Pipeline, requests: RequestBuilder, *, has_target: bool = True
    ) -> Triage:
        return (StudentTriage if self.plan.distill else Triage)(settings, pipeline, requests, has_target=has_target)

    def explain(
        self, tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow | None
    ) -> Derivation:
        if row and row.system.get("_answered_by") == STUDENT:
            return explanation.explain(tx, settings, pipeline, grain, row, self.request_builder(settings))
        return super().explain(tx, settings, pipeline, grain, row)

    @classmethod
    def purge(cls, tx: Transaction, pipeline_id: int) -> None:
        students.purge(tx, pipeline_id)

    def makes_rows_stale(self, earlier: Plan, *, is_edit: bool) -> bool:
        # A migration can change what the model is asked, for example by adding a label to an output's enum.
        if not is_edit and isinstance(earlier.recipe, ChatRecipe):
            return _without_type_names(self.recipe) != _without_type_names(earlier.recipe)
        return super().makes_rows_stale(earlier, is_edit=is_edit)


def _without_type_names(recipe: ChatRecipe) -> ChatRecipe:
    def untyped(output: Output) -> Output:
        return structs.replace(output, type="", fields=output.fields and list(map(untyped, output.fields)))

    return structs.replace(recipe, outputs=list(map(untyped, recipe.outputs)))
