"""The stand-in provider's functions, schedules, topics and budgets."""

import io
import json
import zipfile

from tests.rig.aws.bridge import api, in_place, is_json, resource, tag_list
from tests.rig.aws.iam import ACCOUNT


def _zip(archive):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as package:
        for path, asset in archive["assets"].items():
            package.writestr(path, asset["text"])
    return content.getvalue()


def _function_settings(inputs):
    keys = ("role", "handler", "runtime", "timeout", "memorySize", "description")
    settings = api({key: inputs[key] for key in keys if key in inputs})
    return {"FunctionName": inputs["name"], "Environment": api(inputs["environment"]), **settings}


def _create_function(aws, inputs):
    made = aws("lambda").create_function(
        **_function_settings(inputs), Code={"ZipFile": _zip(inputs["code"])}, Tags=inputs["tags"]
    )
    return inputs["name"], {"arn": made["FunctionArn"]}


def _update_function(aws, name, state, inputs):
    aws("lambda").update_function_configuration(**_function_settings(inputs))
    aws("lambda").update_function_code(FunctionName=name, ZipFile=_zip(inputs["code"]))


def _permit(aws, inputs):
    rest = api({key: value for key, value in inputs.items() if key != "function"})
    aws("lambda").add_permission(FunctionName=inputs["function"], **rest)
    return inputs["statementId"], {}


def _read_permission(aws, statement, state):
    policy = json.loads(aws("lambda").get_policy(FunctionName=state["function"])["Policy"])
    return [one for one in policy["Statement"] if one["Sid"] == statement] or None


def _put_rule(aws, inputs):
    made = aws("events").put_rule(**api(inputs) | {"Tags": tag_list(inputs)})
    return inputs["name"], {"arn": made["RuleArn"]}


def _put_target(aws, inputs):
    target = {"Id": inputs["targetId"], "Arn": inputs["arn"]}
    aws("events").put_targets(Rule=inputs["rule"], Targets=[target])
    return f"{inputs['rule']}-{inputs['targetId']}", {}


def _read_target(aws, _, state):
    targets = aws("events").list_targets_by_rule(Rule=state["rule"])["Targets"]
    return [target for target in targets if target["Id"] == state["targetId"]] or None


def _create_topic(aws, inputs):
    topic = aws("sns").create_topic(Name=inputs["name"], Tags=tag_list(inputs))["TopicArn"]
    return topic, {"arn": topic}


def _retag_topic(aws, topic, state, inputs):
    aws("sns").tag_resource(ResourceArn=topic, Tags=tag_list(inputs))


def _set_topic_policy(aws, inputs):
    aws("sns").set_topic_attributes(
        TopicArn=inputs["arn"], AttributeName="Policy", AttributeValue=inputs["policy"]
    )
    return inputs["arn"], {}


def _subscribe(aws, inputs):
    made = aws("sns").subscribe(
        TopicArn=inputs["topic"], Protocol=inputs["protocol"], Endpoint=inputs["endpoint"]
    )
    return made["SubscriptionArn"], {}


def _create_budget(aws, inputs):
    limit = {"Amount": inputs["limitAmount"], "Unit": inputs["limitUnit"]}
    kind = api({key: inputs[key] for key in ("budgetType", "timeUnit")})
    alerts = [
        {
            "Notification": api({k: v for k, v in one.items() if not k.startswith("subscriber")}),
            "Subscribers": [
                {"SubscriptionType": "SNS", "Address": topic}
                for topic in one["subscriberSnsTopicArns"]
            ],
        }
        for one in inputs.get("notifications", ())
    ]
    aws("budgets").create_budget(
        AccountId=ACCOUNT,
        Budget={"BudgetName": inputs["name"], "BudgetLimit": limit, **kind},
        NotificationsWithSubscribers=alerts,
        ResourceTags=tag_list(inputs),
    )
    return f"{ACCOUNT}:{inputs['name']}", {}


def _budget(state):
    return {"AccountId": ACCOUNT, "BudgetName": state["name"]}


def _update_budget(aws, _, state, inputs):
    aws("budgets").delete_budget(**_budget(state))  # moto has no UpdateBudget.
    _create_budget(aws, inputs)


RESOURCES = {
    "aws:lambda/function:Function": resource(
        "name role* code handler runtime timeout memorySize description environment tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        create=_create_function,
        read=lambda aws, name, _: aws("lambda").get_function_configuration(FunctionName=name),
        update=_update_function,
        delete=lambda aws, name, _: aws("lambda").delete_function(FunctionName=name),
    ),
    "aws:lambda/permission:Permission": resource(
        "statementId action* function* principal* sourceArn",
        auto_name="statementId",
        create=_permit,
        read=_read_permission,
        delete=lambda aws, statement, state: aws("lambda").remove_permission(
            FunctionName=state["function"], StatementId=statement
        ),
    ),
    "aws:cloudwatch/eventRule:EventRule": resource(
        "name scheduleExpression state tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        create=_put_rule,
        read=lambda aws, name, _: aws("events").describe_rule(Name=name),
        update=in_place(_put_rule),
        delete=lambda aws, name, _: aws("events").delete_rule(Name=name),
    ),
    "aws:cloudwatch/eventTarget:EventTarget": resource(
        "targetId rule* arn*",
        fixed="targetId rule",
        auto_name="targetId",
        create=_put_target,
        read=_read_target,
        update=in_place(_put_target),
        delete=lambda aws, _, state: aws("events").remove_targets(
            Rule=state["rule"], Ids=[state["targetId"]]
        ),
    ),
    "aws:sns/topic:Topic": resource(
        "name tags",
        fixed="name",
        auto_name="name",
        outputs=["arn"],
        create=_create_topic,
        read=lambda aws, topic, _: aws("sns").get_topic_attributes(TopicArn=topic),
        update=_retag_topic,
        delete=lambda aws, topic, _: aws("sns").delete_topic(TopicArn=topic),
    ),
    "aws:sns/topicPolicy:TopicPolicy": resource(
        "arn* policy*",
        fixed="arn",
        validate=is_json("policy"),
        create=_set_topic_policy,
        read=lambda aws, topic, _: aws("sns").get_topic_attributes(TopicArn=topic),
        update=in_place(_set_topic_policy),
        delete=lambda aws, topic, _: None,  # A topic always has a policy.
    ),
    "aws:sns/topicSubscription:TopicSubscription": resource(
        "topic* protocol* endpoint*",
        create=_subscribe,
        read=lambda aws, arn, _: aws("sns").get_subscription_attributes(SubscriptionArn=arn),
        delete=lambda aws, arn, _: aws("sns").unsubscribe(SubscriptionArn=arn),
    ),
    "aws:budgets/budget:Budget": resource(
        "name budgetType* timeUnit* limitAmount limitUnit notifications tags",
        fixed="name",
        auto_name="name",
        create=_create_budget,
        read=lambda aws, _, state: aws("budgets").describe_budget(**_budget(state)),
        update=_update_budget,
        delete=lambda aws, _, state: aws("budgets").delete_budget(**_budget(state)),
    ),
}
