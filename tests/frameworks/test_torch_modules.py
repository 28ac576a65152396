"""Members are registered, named and ordered as torch does it."""

import pytest

from ckptfix.dataflow.unknown import Undecided, Unknown
from tests.frameworks.twins import TORCH, assert_same_state, nodes_of, real, stand_in

START = """
m, L, P = nn.Module(), lambda n=2: nn.Linear(n, 3), lambda n=2: nn.Parameter(r(n))
utils, new, parametrize = nn.utils, nn.utils.parametrizations, nn.utils.parametrize
"""
EDITS = {
    "own parameters come before children": "m.a = L(); m.register_buffer('b', r(1)); m.c = P()",
    "plain tensors and lists are not saved": "m.a = r(2); m.b = [L()]; m.c = P().data; m.d = P()",
    "None reserves no place": "m.a = None; m.b = L(); m.a = L(4)",
    "a registered None does": "m.register_parameter('a', None); m.b = P(); m.a = P(4)",
    "a replaced child keeps its place": "m.a = L(); m.b = L(); m.a = None; m.a = L(4)",
    "a deleted child does not": "m.a = L(); m.b = L(); del m.a; m.a = L(4)",
    "a parameter replaces a child": "m.a = L(); m.b = P(); m.a = P(4)",
    "ties": "m.a = L(); m.b = L(); m.b.weight = m.a.weight; m.c = m.a",
    "frozen": "m.a = L().requires_grad_(False); m.b = nn.Parameter(r(2), False); m.c = P()",
    "a cast keeps a parameter": "m.a = P().to('cpu').float(); m.b = P() * 2; m.c = P().clone()",
    "unsaved buffers": "m.register_buffer('a', r(1), False); m.a = r(3); m.b = P()",
    "reassigned buffers": "m.register_buffer('a', None); m.a = r(3); m.a = r(4); m.a = m.a + 1",
    "Buffer": "m.a = nn.Buffer(r(1)); m.b = nn.Buffer(r(2), persistent=False)",
    "another's buffer": "m.a = nn.BatchNorm1d(2); m.b = m.a.running_mean",
    "by size": "m.a = nn.Parameter(torch.Tensor(2, 3)); m.b = nn.Parameter(torch.Tensor([2]))",
    "tensors of a size": "m.a = nn.Parameter(torch.Tensor(r(2, 3).shape))",
    "tensors of a Size": "m.a = nn.Parameter(torch.Tensor(torch.Size([4, 5])))",
    "deep copies keep ties": "m.a = L(); m.b = L(); m.b.bias = m.a.bias; m.c = copy.deepcopy(m)",
    "shallow copies share": "m.a = L(); m.b = copy.copy(m.a)",
    "weightless members count": "m = nn.Sequential(nn.ReLU(), L()).append(L(4))",
    "named members": "m = nn.Sequential(OrderedDict(b=L(), a=L())); m.append(L()); m[0] = L(5)",
    "slices keep names": "m = nn.Sequential(L(), L(3), L(4))[1:]",
    "list slices renumber": "m = nn.ModuleList([L(), L(3), L(4)])[1:]",
    "insert": "m = nn.Sequential(L(), L(3), L(4)); m.insert(1, L(5)); del m[0]; m.pop(-1)",
    "sums": "m = nn.Sequential(L()) + nn.Sequential(L(3)) * 2; m += nn.Sequential(L(4))",
    "lists": "m = nn.ModuleList([None, L()]); m += [L(3)]; m.insert(0, L(4)); m[-1] = L(5)",
    "module dicts keep order": "m = nn.ModuleDict({'b': L(), 'a': L()}); m.update([('c', L())])",
    "parameter dicts sort": "m = nn.ParameterDict({'b': P(), 'a': r(3)}); m['_'] = P(); m.pop('b')",
    "parameter lists": "m = nn.ParameterList([P(), r(3)]).append(P(4)); m[0] = P(5)",
    "surgery": "m.a = nn.Sequential(L(), L()); m.set_submodule('a.1', L(7))",
}
REPARAMETRIZED = [
    *(
        f"{spelling}.weight_norm(nn.Conv1d(2, 3, 4), dim={dim})"
        for spelling in ("utils", "new")
        for dim in (0, 1, 2, -1, -2, None)
    ),
    *(
        f"{spelling}.spectral_norm(nn.{layer}(2, 3, 4))"
        for spelling in ("utils", "new")
        for layer in ("Conv1d", "ConvTranspose1d")
    ),
    "new.orthogonal(nn.Conv1d(2, 3, 4))",
    "new.spectral_norm(new.weight_norm(nn.Conv1d(2, 3, 4)))",
    "parametrize.register_parametrization(nn.Conv1d(2, 3, 4), 'bias', nn.PReLU())",
    "utils.remove_weight_norm(utils.weight_norm(nn.Conv1d(2, 3, 4)))",
    "utils.remove_spectral_norm(utils.spectral_norm(nn.Conv1d(2, 3, 4)))",
    "parametrize.remove_parametrizations(new.weight_norm(nn.Conv1d(2, 3, 4)), 'weight')",
    "copy.deepcopy(new.weight_norm(nn.Conv1d(2, 3, 4)))",
]


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_registration_follows_torch(edit):
    assert_same_state(f"{START}{edit}\nm")


@pytest.mark.parametrize("layer", REPARAMETRIZED)
def test_a_reparametrized_layer_saves_the_real_keys_and_uses_them_all(layer):
    assert_same_state(START + layer)
    module, result = stand_in(f"{START}m = copy.deepcopy({layer})\nm, m(r(1, 2, 9))")

    used = {node for node in nodes_of(result) if node.op == "weight"}
    assert used == {each.tensor.node for each in TORCH.saved(module)}


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        ("m.a = P(); m.a = r(2)", TypeError),
        ("m.a = L(); m.a = 3", TypeError),
        ("m.add_module('a.b', L())", KeyError),
        ("utils.remove_weight_norm(L())", ValueError),
        ("nn.ModuleList([L()])[1]", IndexError),
    ],
)
@pytest.mark.parametrize("run", [real, stand_in])
def test_mistakes_raise_what_torch_raises(run, edit, error):
    with pytest.raises(error):
        run(f"{START}{edit}\nm")


def test_a_compiled_module_is_saved_below_its_wrapper():
    assert list(stand_in("torch.compile(nn.PReLU()).state_dict()")) == ["_orig_mod.weight"]


def test_hooks_run_in_order_and_can_change_what_passes():
    source = """
        m = nn.Identity()
        m.register_forward_pre_hook(lambda m, args: args[0] + "a")
        m.register_forward_pre_hook(lambda m, args: args[0] + "b", prepend=True)
        m.register_forward_hook(lambda m, args, result: result + "c").remove()
        m.register_forward_hook(lambda m, args, kw, result: result + "d", with_kwargs=True)
        m("")
    """

    assert stand_in(source) == real(source) == "bad"


def test_a_hook_can_rename_what_is_saved():
    source = """
        m = nn.Sequential(nn.Linear(2, 3))
        rename = lambda m, state, at, _: state.update({at + "w": state.pop(at + "weight")})
        m[0]._register_state_dict_hook(rename)
        m
    """

    assert_same_state(source)
    saved = TORCH.saved(stand_in(source))
    assert [(each.key, each.path) for each in saved] == [("0.bias", "0.bias"), ("0.w", "0.weight")]


def test_a_value_that_is_computed_while_saving_is_not_taken_for_a_weight():
    source = """
        m = nn.Linear(2, 3)
        m._register_state_dict_hook(lambda m, state, *_: state.update(weight=m.weight * 2))
        m
    """

    with pytest.raises(Undecided):
        list(TORCH.saved(stand_in(source)))


def test_an_unknown_member_keeps_its_place():
    lost = Unknown("from a package that is not there")
    module = stand_in("nn.Sequential(lost, nn.PReLU())", lost=lost)

    assert [each.key for each in TORCH.saved(module)] == ["1.weight"]
    assert next(iter(TORCH.children(module)))[1] is lost


@pytest.mark.parametrize(
    ("change", "start"),
    [("pass", "full"), ("nn.init.normal_(m.b)", "random"), ("m.b.data.uniform_()", "random")],
)
def test_a_buffer_knows_whether_it_was_drawn_at_random(change, start):
    source = f"m = nn.Module(); m.register_buffer('b', torch.zeros(3)); {change}\nm.b"

    assert stand_in(source).initial.op == start


def test_kinds_of_tensor_are_told_apart():
    kinds = "torch.Tensor, nn.Parameter, nn.Buffer"
    values = "r(1), nn.Parameter(r(1)), nn.Buffer(r(1)), nn.BatchNorm1d(1).running_var, 3"
    source = f"[isinstance(value, kind) for value in ({values}) for kind in ({kinds})]"

    assert stand_in(source) == real(source)
