// The client of @a2a-js/sdk 1.x, driven through remote.mjs.
import { load, serve } from "./remote.mjs";

const types = await load(".");
const Config = types.TaskPushNotificationConfig;
const CALLS = {
  GetTask: ["getTask", types.Task],
  ListTasks: ["listTasks", types.ListTasksResponse],
  CancelTask: ["cancelTask", types.Task],
  CreateTaskPushNotificationConfig: ["createTaskPushNotificationConfig", Config, Config],
  GetTaskPushNotificationConfig: ["getTaskPushNotificationConfig", Config],
  ListTaskPushNotificationConfigs: ["listTaskPushNotificationConfig", types.ListTaskPushNotificationConfigsResponse],
  DeleteTaskPushNotificationConfig: ["deleteTaskPushNotificationConfig"],
};

async function call(client, method, params) {
  if (method === "GetExtendedAgentCard") return types.AgentCard.toJSON(await client.getAgentCard());
  if (method === "SendMessage") {
    const result = await client.sendMessage(types.SendMessageRequest.fromJSON(params));
    return "messageId" in result ? { message: types.Message.toJSON(result) } : { task: types.Task.toJSON(result) };
  }
  const [name, Result, Request = types[`${method}Request`]] = CALLS[method];
  const result = await client[name](Request.fromJSON(params));
  return Result?.toJSON(result);
}

async function* stream(client, method, params) {
  const events =
    method === "SubscribeToTask"
      ? client.resubscribeTask(types.SubscribeToTaskRequest.fromJSON(params))
      : client.sendMessageStream(types.SendMessageRequest.fromJSON(params));
  for await (const event of events) yield types.StreamResponse.toJSON(event);
}

await serve({ card: types.AgentCard.toJSON, call, stream });
