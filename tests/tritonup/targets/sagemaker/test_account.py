"""Prices, quotas, credentials and the bucket, against the stand-in AWS."""

import random

import pytest

from tritonup.archive import Archive
from tritonup.errors import DeployError, RepositoryError, SettingsError
from tritonup.progress import silent
from tritonup.repository.files import ModelFile
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker.account import Account
from tritonup.targets.sagemaker.prices import instance_price
from tritonup.targets.sagemaker.quotas import check_quota
from tritonup.targets.sagemaker.store import Store

pytestmark = pytest.mark.integration


@pytest.fixture
def account(cloud):
    yield Account.find("us-east-1")
    cloud.denied.clear()


@pytest.fixture
def store(cloud, account):
    name = f"bucket-{len(cloud.calls)}"
    cloud.client("s3").create_bucket(Bucket=name)
    return Store(account, name)


def price(region, **settings):
    return instance_price(Account.find(region), parse_settings({"target": "sagemaker", **settings}))


def holding(content):
    return Archive((ModelFile.of_bytes("model/1/weights", content),))


def test_missing_credentials_say_how_to_sign_in(cloud, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")

    with pytest.raises(DeployError, match="aws sso login"):
        Account.find("us-east-1")


def test_a_profile_from_aws_login_is_understood(cloud, monkeypatch, tmp_path):
    (tmp_path / "config").write_text("[profile own]\nlogin_session = arn:aws:iam::1:user/own\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_LOGIN_CACHE_DIRECTORY", str(tmp_path))

    # It gets as far as looking for the token, which only a real sign-in stores.
    with pytest.raises(DeployError, match="reauthenticate with"):
        Account.find("us-east-1", "own")


def test_a_region_that_aws_lacks_is_refused(cloud):
    with pytest.raises(SettingsError, match=r"not a region of AWS\. Did you mean `eu-central-1`"):
        Account.find("eu-centrall-1")


def test_a_type_that_sagemaker_lacks_is_refused_though_it_is_given_a_price(cloud):
    with pytest.raises(SettingsError, match=r"no instance type `ml\.g4dn\.3xlarge`"):
        price("us-east-1", instanceType="ml.g4dn.3xlarge", instanceHourlyUsd=1)

    cloud.prices["us-east-1", "ml.g99.xlarge"] = 2.5  # It is newer than boto3.
    assert price("us-east-1", instanceType="ml.g99.xlarge").hourly_usd == 2.5


def test_the_price_is_awss_own_for_hosting_in_that_region(cloud, account):
    cloud.prices["sa-east-1", "ml.g4dn.xlarge"] = 1.252

    assert price("sa-east-1").hourly_usd == 1.252
    assert price("sa-east-1", instanceHourlyUsd="$0.90").hourly_usd == 0.9
    with pytest.raises(SettingsError, match=r"Did you mean `ml\.g4dn\.xlarge`"):
        price("us-east-1", instanceType="ml.g4nd.xlarge")


def test_without_the_price_list_the_table_serves_only_where_it_holds(cloud, account):
    cloud.denied.add("pricing:GetProducts")

    assert price("us-east-2", instanceType="ml.g5.xlarge").hourly_usd == 1.408
    with pytest.raises(SettingsError, match=r"pricing:GetProducts.*set instanceHourlyUsd"):
        price("eu-west-1")


def test_a_zero_quota_names_the_quota_to_request(account):
    with pytest.raises(DeployError, match=r'quota "ml\.g5\.xlarge for endpoint usage" at https'):
        check_quota(account, "ml.g5.xlarge", replicas=1, most_replicas=1, running=0)


def test_a_tight_quota_warns_and_an_unreadable_one_stops_nothing(cloud, account):
    def warnings(replicas, most):
        kind = "ml.g4dn.xlarge"
        return " ".join(
            check_quota(account, kind, replicas=replicas, most_replicas=most, running=0)
        )

    assert warnings(4, 8) == ""
    assert "old and the new instances" in warnings(5, 5)
    assert "cannot scale to 9" in warnings(1, 9)
    cloud.denied.add("servicequotas:ListServiceQuotas")
    assert warnings(50, 50) == ""


def test_only_what_changed_is_uploaded_and_old_releases_are_pruned(cloud, store):
    large, said = holding(random.Random(0).randbytes(20 << 20)), []
    first = store.upload({"a.tar.gz": large, "b.tar.gz": holding(b"1")}, silent)

    assert store.upload({"a.tar.gz": large, "b.tar.gz": holding(b"1")}, said.append) == first
    second = store.upload({"a.tar.gz": large, "b.tar.gz": holding(b"2")}, said.append)
    cloud.client("s3").create_multipart_upload(Bucket=store.bucket, Key="releases/interrupted")
    store.prune(keep=second)

    assert [line.split(":")[0] for line in said] == ["Uploading b.tar.gz"]
    assert not set(first) & set(second)
    assert store.keys() == second
    moved = cloud.client("s3").get_object(Bucket=store.bucket, Key=second[0])
    assert moved["Body"].read() == large.open().read()
    assert moved["Metadata"] == {"content": large.digest}
    assert "Uploads" not in cloud.client("s3").list_multipart_uploads(Bucket=store.bucket)


def test_content_that_changes_during_the_upload_never_lands_under_the_old_hash(store, tmp_path):
    (tmp_path / "weights").write_bytes(random.Random(0).randbytes(20 << 20))
    stale = ModelFile("model/1/weights", "0" * 64, 20 << 20, False, tmp_path / "weights")

    with pytest.raises(RepositoryError, match="changed during the update"):
        store.upload({"model.tar.gz": Archive((stale,))}, silent)

    assert store.keys() == []
