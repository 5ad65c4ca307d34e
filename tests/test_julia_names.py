"""Every name in the manual of AutoEncoderToolkit.jl 0.1.2 exists here, under the porting rules."""

import re

import pytest

from autoencodertoolkit._core.inputs import absent
from parity.replay import resolve

MANUAL = {
    "": """
        AbstractEncoder AbstractDeterministicEncoder AbstractVariationalEncoder AbstractGaussianEncoder
        AbstractGaussianLinearEncoder AbstractGaussianLogEncoder AbstractDecoder AbstractDeterministicDecoder
        AbstractVariationalDecoder AbstractGaussianDecoder AbstractGaussianLinearDecoder AbstractGaussianLogDecoder
        Encoder JointGaussianEncoder JointGaussianLogEncoder Decoder BernoulliDecoder CategoricalDecoder
        SimpleGaussianDecoder JointGaussianDecoder JointGaussianLogDecoder SplitGaussianDecoder
        SplitGaussianLogDecoder decoder_loglikelihood encoder_kl encoder_logposterior spherical_logprior
        ActivationOverDims Flatten Reshape
    """,
    "AEs.": "AE mse_loss train!",
    "VAEs.": "VAE loss reparameterize train!",
    "MMDVAEs.": "MMDVAE gaussian_kernel logP_mmd_ratio loss mmd_div train!",
    "InfoMaxVAEs.": "InfoMaxVAE MutualInfoChain infomaxloss miloss shuffle_latent train! variational_mutual_info",
    "HVAEs.": """
        HVAE _log_p̄ _log_q̄ hamiltonian_elbo leapfrog_step leapfrog_tempering_step loss null_tempering
        potential_energy quadratic_tempering train! ∇potential_energy ∇potential_energy_TaylorDiff
        ∇potential_energy_finite
    """,
    "RHVAEs.": """
        G_inv MetricChain RHVAE _leapfrog_first_step _leapfrog_second_step _leapfrog_third_step _log_p̄ _log_q̄
        general_leapfrog_step general_leapfrog_tempering_step hamiltonian loss metric_tensor
        riemannian_hamiltonian_elbo riemannian_logprior train! update_metric update_metric! ∇hamiltonian
        ∇hamiltonian_ForwardDiff ∇hamiltonian_TaylorDiff ∇hamiltonian_finite
    """,
    "diffgeo.NeuralGeodesics.": """
        NeuralGeodesic curve_energy curve_length curve_velocity_TaylorDiff curve_velocity_finitediff loss train!
    """,
    "utils.": """
        centroids_kmeans centroids_kmedoids cycle_anneal finite_difference_gradient locality_sampler
        sample_MvNormalCanon slogdet step_scheduler storage_type taylordiff_gradient unit_vector
        vec_mat_vec_batched vec_to_ltri
    """,
}


@pytest.mark.parametrize("module", MANUAL)
def test_the_manuals_names(module):
    for name in MANUAL[module].split():
        assert callable(resolve(module + name)), name


@pytest.mark.parametrize("name", ["AEs.Encoder", "VAEs.BernoulliDecoder", "InfoMaxVAEs.JointGaussianLogEncoder"])
def test_a_models_module_also_has_the_networks(name):
    assert resolve(name) is resolve(name.split(".")[1])
    with pytest.raises(AttributeError, match="has no attribute 'No"):
        resolve(name.replace(".", ".No"))


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("JointLogEncoder", "JointGaussianLogEncoder"),
        ("VAEs.SimpleDecoder", "SimpleGaussianDecoder"),
        ("RHVAE", "RHVAEs.RHVAE"),
        ("RHVAEs.train", "write train_"),
        ("Flux.params", "Flux.setup"),
        ("Flux.ADAM", "now Adam"),
        ("Flux.Optimisers.ADAMW", "now AdamW"),
        ("Flux.train!", "AET.train_"),
        ("Random.seed", "write seed_"),
        ("Random.shuffle!", "x = Random.shuffle"),
        ("StatsBase.std", "ddof=1"),
    ],
)
def test_an_absent_name_says_what_to_write(name, advice):
    with pytest.raises(AttributeError, match=f"has no attribute .*: .*{advice}"):
        resolve(name)


def test_advice_is_for_absent_names_and_names_what_exists():
    for module, table in absent._ADVICE.items():
        for name, advice in table.items():
            with pytest.raises(AttributeError, match=re.escape(advice)):
                resolve(f"{module}.{name}".lstrip("."))
            for mentioned in re.findall(r"\b(?:AET\.|(?=Flux\.|Random\.|StatsBase\.))(\w+(?:\.\w+)*)", advice):
                resolve(mentioned)
