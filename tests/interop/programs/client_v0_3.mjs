// The client of @a2a-js/sdk 0.3, driven through remote.mjs. Its types are the JSON itself.
import { serve } from "./remote.mjs";

const METHODS = {
  SendMessage: "sendMessage",
  SendStreamingMessage: "sendMessageStream",
  SubscribeToTask: "resubscribeTask",
  GetTask: "getTask",
  CancelTask: "cancelTask",
  CreateTaskPushNotificationConfig: "setTaskPushNotificationConfig",
  GetTaskPushNotificationConfig: "getTaskPushNotificationConfig",
  ListTaskPushNotificationConfigs: "listTaskPushNotificationConfig",
  DeleteTaskPushNotificationConfig: "deleteTaskPushNotificationConfig",
  GetExtendedAgentCard: "getAgentCard",
};

const call = (client, method, params) => client[METHODS[method]](params);

await serve({ card: (card) => card, call, stream: call });
