/* The OpenHiva classes that the adapter uses. Each only hands its arguments to the simulation. */
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace OpenHiva {

enum ScheduleType { UNBIND_AICPU, BIND_AICPU, USER_DEFINED };
struct ScheduleGroup {
    std::string groupName;
    ScheduleType scheduleType;
};
inline uint32_t Init(const int &, char **, const std::vector<ScheduleGroup> &) { return hiva_sim_init(); }
inline void Shutdown() {}

struct TopicOptions {
    TopicOptions &BuildGroupName(const std::string &) { return *this; }
    TopicOptions &BuildShmOptions(uint32_t, uint32_t) { return *this; }
    TopicOptions &BuildQueueOptions(uint32_t, bool, bool, uint32_t) { return *this; }
};

struct HivaBuffer {
    std::shared_ptr<std::vector<char>> bytes;
    uint32_t GetBuff(void *&start, size_t &size) { return start = bytes->data(), size = bytes->size(), 0; }
    uint32_t SetBuffDataLen(size_t size) { return bytes->resize(size), 0; }
};

struct HivaBufferPool {
    uint32_t size = 0;
    uint32_t InitMemoryPool(const std::string &, uint32_t blockSize, uint32_t blockNum)
    {
        return hiva_sim_create_pool(size = blockSize, blockNum);
    }
    uint32_t Allocate(HivaBuffer &buffer) const
    {
        buffer.bytes = std::make_shared<std::vector<char>>(size);
        return hiva_sim_allocate();
    }
};

struct BufferMessage {
    HivaBuffer data;
    explicit BufferMessage(const HivaBuffer &buffer) : data(buffer) {}
};

struct Publisher {
    std::string topic;
    uint32_t status;
    bool Ready() const { return status == 0; }
    uint32_t Publish(const BufferMessage &message)
    {
        return hiva_sim_publish(topic.c_str(), message.data.bytes->data(), message.data.bytes->size());
    }
};

class Subscriber {
    std::atomic<bool> wanted{true};
    std::thread poller;

public:
    Subscriber(const std::string &topic, const std::function<void(BufferMessage)> &callback)
        : poller([this, topic, callback] {
              for (; wanted; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
                  HivaBuffer output{std::make_shared<std::vector<char>>(HIVA_SIM_OUTPUT_SIZE)};
                  if (hiva_sim_take(topic.c_str(), output.bytes->data()) == 0)
                      callback(BufferMessage(output));
              }
          })
    {
    }
    ~Subscriber() { wanted = false, poller.join(); }
};

struct Node {
    explicit Node(const std::string &) {}
    template <class M> std::shared_ptr<Publisher> CreatePublisher(const std::string &topic, const TopicOptions &)
    {
        return std::make_shared<Publisher>(Publisher{topic, hiva_sim_advertise(topic.c_str())});
    }
    template <class M>
    std::shared_ptr<Subscriber> CreateSubscriber(const std::string &topic, const std::function<void(M)> &callback, const TopicOptions &)
    {
        return hiva_sim_subscribe(topic.c_str()) ? nullptr : std::make_shared<Subscriber>(topic, callback);
    }
};

} // namespace OpenHiva

namespace Hiva {

namespace StdMsgs {
using OpenHiva::BufferMessage;
}
const uint32_t HIVA_SUCCESS = 0;
struct EngineAttr {
    std::string modelPath;
    uint32_t groupId, pri;
};
struct NnTopicInfo {
    const std::vector<std::string> topicVec;
    const uint32_t queueSize;
    std::string Joined() const
    {
        std::string text;
        for (const std::string &topic : topicVec)
            text += topic + "\n";
        return text;
    }
};
inline uint32_t CreateNnEngine(const std::string &name, const EngineAttr &attr, const NnTopicInfo &in, const NnTopicInfo &out)
{
    return hiva_sim_create_engine(name.c_str(), attr.modelPath.c_str(), attr.groupId, attr.pri, in.Joined().c_str(),
                                  in.queueSize, out.Joined().c_str(), out.queueSize);
}
inline uint32_t DestroyNnEngine(const std::string &name) { return hiva_sim_destroy_engine(name.c_str()); }

} // namespace Hiva
